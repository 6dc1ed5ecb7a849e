"""The state of a list, which lives in its page's address: its filters, and which page of it."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import polars as pl
from pydantic import BaseModel, Field

from farm.tracking.links import link

PAGE_ROWS = 25


class View(BaseModel):
    """A page's query string."""

    path: ClassVar[str]
    batch: str | None = None
    search: Annotated[str, Field(max_length=200)] = ""
    page: Annotated[int, Field(ge=1)] = 1

    def state(self, **changes: Any) -> dict[str, Any]:
        """What is not at its default. Any change leads back to the first page."""
        return self.model_copy(update={"page": 1} | changes).model_dump(exclude_defaults=True)

    def link(self, **changes: Any) -> str:
        return link(self.path, **self.state(**changes))

    def finds(self, *columns: str) -> pl.Expr:
        """Whether any of these columns holds the search's words, in either case."""
        if not (words := self.search.strip()):
            return pl.lit(True)
        text = pl.col(columns).cast(pl.String)
        return pl.any_horizontal(text.str.contains_any([words], ascii_case_insensitive=True))


@dataclass(frozen=True)
class Page:
    """One page of a list. A number past the end gives the last."""

    rows: pl.DataFrame
    number: int
    pages: int
    skipped: int
    total: int

    @classmethod
    def of(cls, rows: pl.DataFrame, number: int) -> "Page":
        pages = max(1, math.ceil(len(rows) / PAGE_ROWS))
        number = min(number, pages)
        skipped = (number - 1) * PAGE_ROWS
        return cls(rows.slice(skipped, PAGE_ROWS), number, pages, skipped, len(rows))


def counts(rows: pl.DataFrame, column: str) -> dict[str, int]:
    """Of each value in a column, the commonest first."""
    counted = rows[column].drop_nulls().value_counts()
    return dict(counted.sort("count", column, descending=[True, False]).iter_rows())
