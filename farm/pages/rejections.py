"""The candidates that no board ranks, and the lessons of those that were rejected."""

from typing import Annotated

import polars as pl
from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from farm.pages.board import task_heading
from farm.pages.browsing import Page, View, counts
from farm.pages.rendering import render
from farm.pages.rows import Recorded
from farm.schema.errors import Level
from farm.tracking.archive import narrowed
from farm.tracking.constraints import constraints
from farm.tracking.leaderboard import IS_RIGHT

_NO_EXAMPLE = pl.lit(None, pl.String)  # A lesson leads to its rejections instead.
router = APIRouter()


class RejectionsView(View):
    """They go by task and not by board, as one that falls at L0 has met no hardware."""

    path = "rejections"
    task: str | None = None
    level: Level | None = None
    lesson: str | None = None
    unjudged: bool = False  # Those that ended with no verdict on their outputs, instead.


@router.get("/rejections")
def rejections(recorded: Recorded, view: Annotated[RejectionsView, Query()]) -> HTMLResponse:
    heading = task_heading(recorded, view.task, view.batch) if view.task else {"task": None}
    rows = narrowed(recorded.rows, view.task, view.batch)
    rejected = pl.col("verdict") == "rejected"
    unjudged = ~rejected & ~IS_RIGHT.fill_null(False)
    wanted = {"failed_level": view.level, "lesson": view.lesson}
    chosen = rows.filter(
        unjudged if view.unjudged else rejected,
        view.finds("candidate_id", "candidate_path", "record_id", "error_class"),
        **{name: value for name, value in wanted.items() if value},
    )
    page = Page.of(chosen.select("offset").reverse().collect(), view.page)
    teaching = rows.filter(failed_level=view.level) if view.level else rows
    return render(
        "rejections",
        **heading,
        view=view,
        levels=counts(rows.select("failed_level").collect(), "failed_level"),
        unjudged=rows.select(unjudged.sum()).collect().item(),
        lessons=constraints(teaching.with_columns(feedback=_NO_EXAMPLE)).to_dicts(),
        page=page,
        entries=recorded.with_records(page.rows),
    )
