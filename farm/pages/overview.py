"""The overview: each task's boards and leaders, the funnel, recent batches and the running farm."""

from collections import defaultdict
from typing import Annotated, Any

import polars as pl
from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import HTMLResponse

from farm.pages.browsing import Page, View
from farm.pages.rendering import render
from farm.pages.rows import Recorded, Snapshot
from farm.tracking.activity import current_activity
from farm.tracking.archive import narrowed
from farm.tracking.champions import champion_key
from farm.tracking.funnel import funnel
from farm.tracking.leaderboard import BOARD, IS_RIGHT, standings

RECENT_BATCHES = 6
router = APIRouter()
_TOTALS = {
    "submitted": pl.len(),
    "rejected": (pl.col("verdict") == "rejected").sum(),
    "latest": pl.col("offset").max(),
}


class OverviewView(View):
    path = ""


@router.get("/")
def overview(recorded: Recorded, view: Annotated[OverviewView, Query()]) -> HTMLResponse:
    rows = narrowed(recorded.rows, None, view.batch)
    totals = funnel(rows)
    if view.batch and not totals.submitted:
        raise HTTPException(404, f"There are no records of batch {view.batch}.")
    page = Page.of(_tasks(rows).filter(view.finds("name", "task")).collect(), view.page)
    return render(
        "overview",
        view=view,
        home=recorded.home,
        page=page,
        leaders=_leaders(recorded, rows, page.rows["task"]),
        funnel=totals,
        batches=_batches(recorded.rows),
        activity=current_activity(recorded.home),
    )


@router.get("/activity")
def activity(request: Request) -> HTMLResponse:
    """The part of the overview that the browser refreshes."""
    return render("activity", activity=current_activity(request.app.state.home))


def _tasks(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Those that have had a champion come first, and then the most recent."""
    named = {"name": pl.col("target_region").last(), "crowned": pl.col("promoted").any()}
    tasks = rows.group_by("task").agg(**_TOTALS, **named).drop_nulls("task")
    return tasks.sort("crowned", "latest", descending=True)


def _leaders(recorded: Snapshot, rows: pl.LazyFrame, tasks: pl.Series) -> dict[str, list[Any]]:
    """The first of each board, by its task."""
    ranked = standings(rows.filter(pl.col("task").is_in(tasks.implode())), recorded.rows, *BOARD)
    leaders = defaultdict(list)
    for row in recorded.with_records(ranked.filter(rank=1).sort(BOARD).collect()):
        leaders[row["task"]].append(row | {"title": champion_key(row["record"])._asdict()})
    return leaders


def _batches(rows: pl.LazyFrame) -> list[dict[str, Any]]:
    batches = rows.group_by("batch_id").agg(
        **_TOTALS,
        right=IS_RIGHT.sum(),
        promoted=pl.col("promoted").sum(),
        summarised=~pl.col("track_all").all(),
        timestamp=pl.col("timestamp").max(),
    )
    return batches.sort("latest", descending=True).head(RECENT_BATCHES).collect().to_dicts()
