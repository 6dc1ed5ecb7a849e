"""A board: the ranking of one task on one hardware and serving set-up, under one set of rules."""

from typing import Annotated, Any, Literal

import polars as pl
from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import HTMLResponse

from farm.pages.browsing import Page, View, counts
from farm.pages.charts import Progress
from farm.pages.rendering import render
from farm.pages.rows import Recorded, Snapshot
from farm.tracking.archive import narrowed
from farm.tracking.champions import ChampionKey, Champions
from farm.tracking.leaderboard import BOARD, SPEEDUP, contenders, promoted_record, standings
from farm.tracking.rollbacks import retirements

MAX_BOARDS, MAX_PROMOTIONS, OTHER_TASKS = 12, 50, 15
_RECENT_RECORDS = 50_000
# Each order's column, and whether the largest is best.
_ORDERS = {
    "rank": ("rank", False),
    "speedup": (SPEEDUP, True),
    "serving": ("l4_speedup_vs_baseline", True),
    "time": ("l3_time_us", False),
    "roof": ("l3_bw_utilization", True),
    "language": ("dsl", False),
    "proof": ("is_proved", True),
    "verified": ("timestamp", True),
}
_NAMES = ("candidate_id", "candidate_path", "record_id")
router = APIRouter()


class BoardView(View):
    """Left out, a field of the title matches any board. Empty, it matches one that lacks it."""

    path = "board"
    task: str
    hardware: str | None = None
    serving: str | None = None
    rules: str | None = None
    language: str | None = None
    sort: Literal["rank", "speedup", "serving", "time", "roof", "language", "proof", "verified"] = (
        "rank"
    )
    reverse: bool = False

    @property
    def descending(self) -> bool:
        return _ORDERS[self.sort][1] != self.reverse

    def matches(self, title: ChampionKey) -> bool:
        wanted = self.model_dump(include=set(BOARD) - {"task"}, exclude_none=True)
        return all((getattr(title, name) or "") == value for name, value in wanted.items())


@router.get("/board")
def board(recorded: Recorded, view: Annotated[BoardView, Query()]) -> HTMLResponse:
    of_task = narrowed(recorded.rows, view.task, None)
    heading = task_heading(recorded, view.task, view.batch)
    boards = _boards(of_task)
    if not boards:
        return render("board", **heading, view=view, title=None)
    if not (title := next(filter(view.matches, boards), None)):
        raise HTTPException(404, f"{heading['name']} has no such board.")
    # Its links name the whole title, or a new record could lead the next click to another board.
    view = view.model_copy(update={name: value or "" for name, value in title._asdict().items()})
    rows = of_task.filter(pl.col(name).eq_missing(value) for name, value in title._asdict().items())
    columns = {*_NAMES, *(column for column, _ in _ORDERS.values())} - {"rank"}
    shown = narrowed(rows, None, view.batch).with_columns(is_proved=pl.col("proof") == "proved")
    ranked = standings(shown, of_task, *columns).collect()
    page = Page.of(_chosen(ranked, view), view.page)
    champion_id = Champions(recorded.journal, of_task).holder_id(title)
    return render(
        "board",
        **heading,
        view=view,
        title=title,
        boards=list(dict.fromkeys([*boards[:MAX_BOARDS], title])),
        champion=promoted_record(champion_id, of_task, recorded.journal),
        leader=next(iter(recorded.with_records(ranked.head(1))), None),
        progress=Progress.of(ranked),
        languages=counts(ranked, "dsl"),
        served=ranked["l4_speedup_vs_baseline"].is_not_null().any(),
        page=page,
        entries=recorded.with_records(page.rows),
        promotions=_promotions(recorded, rows),
    )


def task_heading(recorded: Snapshot, task: str, batch: str | None) -> dict[str, Any]:
    """What tops a task's pages: its name, its count of rejections, and other tasks to change to."""
    in_batch = pl.col("batch_id") == batch if batch else pl.lit(True)
    rejected = (in_batch & (pl.col("verdict") == "rejected")).sum()
    totals = narrowed(recorded.rows, task, None).select(
        pl.col("target_region").last(), rejected=rejected
    )
    name, count = totals.collect().row(0)
    if name is None:
        raise HTTPException(404, f"There are no records of the task {task}.")
    recent = recorded.rows.tail(_RECENT_RECORDS).select("task", "target_region").drop_nulls()
    others = recent.unique("task", keep="last", maintain_order=True).tail(OTHER_TASKS)
    tasks = others.sort("target_region").collect().rows()
    return {"task": task, "name": name, "rejected": count, "tasks": tasks}


def _boards(rows: pl.LazyFrame) -> list[ChampionKey]:
    """Those with promotions come first, then those that were timed, and then the most recent."""
    ranked = pl.concat([contenders(rows), rows.filter("promoted")]).group_by(BOARD)
    boards = ranked.agg(
        pl.col("promoted").any(), pl.col(SPEEDUP).is_not_null().any(), pl.col("offset").max()
    )
    ordered = boards.sort("promoted", SPEEDUP, "offset", descending=True).select(BOARD)
    return [ChampionKey(*fields) for fields in ordered.collect().iter_rows()]


def _chosen(ranked: pl.DataFrame, view: BoardView) -> pl.DataFrame:
    spoken = pl.col("dsl") == view.language if view.language else pl.lit(True)
    return ranked.filter(spoken, view.finds(*_NAMES)).sort(
        _ORDERS[view.sort][0], descending=view.descending, nulls_last=True, maintain_order=True
    )


def _promotions(recorded: Snapshot, rows: pl.LazyFrame) -> list[dict[str, Any]]:
    """The latest first."""
    promoted = rows.filter("promoted").select("offset", "rolled_back").tail(MAX_PROMOTIONS)
    retired = retirements(recorded.home)
    entries = recorded.with_records(promoted.reverse().collect())
    return [entry | {"retired": retired.get(entry["record"].record_id)} for entry in entries]
