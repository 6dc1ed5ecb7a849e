"""A task's constraints: the lessons of its failures, merged and ranked."""

from collections import defaultdict

import polars as pl

from farm.schema.errors import shorten
from farm.schema.record import Record

MAX_CONSTRAINTS = 50
MAX_EXAMPLE = 300
_CAUSE = ("failed_level", "error_class", "lesson")
_TEACHES = pl.col("lesson").is_not_null() & pl.col("replay_of").is_null()


def constraints(rows: pl.LazyFrame) -> pl.DataFrame:
    """The commonest first, each with its latest example."""
    ranked = (
        rows.filter(_TEACHES)
        .group_by(_CAUSE)
        .agg(pl.len().alias("count"), pl.col("offset", "feedback", "candidate_id").last())
        .sort("count", "offset", descending=True)
        .head(MAX_CONSTRAINTS)
        .collect()
    )
    examples = [" ".join((feedback or "").split()) for feedback in ranked["feedback"]]
    return ranked.select(
        pl.col("failed_level").alias("level"),
        "error_class",
        "lesson",
        "count",
        pl.Series("example", [shorten(example, MAX_EXAMPLE) for example in examples], pl.String),
        "candidate_id",
    )


class ConstraintCounts:
    """How many rows `constraints` would give for each task, kept up without a query."""

    def __init__(self, rows: pl.LazyFrame) -> None:
        self._causes: defaultdict[str | None, set[int]] = defaultdict(set)
        taught = rows.filter(_TEACHES)
        distinct = taught.select("task", *_CAUSE).unique()
        for task, *cause in distinct.group_by("task").head(MAX_CONSTRAINTS).collect().iter_rows():
            self._causes[task].add(hash(tuple(cause)))

    def notice(self, record: Record) -> None:
        if record.lesson and not record.replay_of and self.of(record.task_key) < MAX_CONSTRAINTS:
            self._causes[record.task_key].add(hash(tuple(getattr(record, n) for n in _CAUSE)))

    def of(self, task: str | None) -> int:
        return len(self._causes.get(task, ())) if task else 0
