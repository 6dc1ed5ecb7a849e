"""Questions about what a farm has recorded. They need its FARM_HOME, and no running farm."""

import polars as pl

from farm.host.home import Home
from farm.schema.record import Record
from farm.sources.source import Source
from farm.tracking import index
from farm.tracking.champions import promotions
from farm.tracking.constraints import constraints
from farm.tracking.funnel import Funnel, funnel
from farm.tracking.journal import Journal
from farm.tracking.leaderboard import leaderboard
from farm.tracking.rollbacks import retirements


class Archive:
    """`task` is a region's name, a task file's name without its suffix, or a task's hash."""

    def __init__(self, home: Home) -> None:
        self._home, self._journal = home, Journal(home)

    def batch(self, batch_id: str) -> list[Record]:
        return self._records(self._rows(batch_id=batch_id))

    def latest(self, candidate_id: str, batch_id: str | None = None) -> Record | None:
        """A record's own id will do too."""
        named = (pl.col("candidate_id") == candidate_id) | (pl.col("record_id") == candidate_id)
        return next(iter(self._records(self._rows(batch_id=batch_id).filter(named).tail(1))), None)

    def last(self, task: str | None) -> Record | None:
        return next(iter(self._records(self._rows(task).drop_nulls("task").tail(1))), None)

    def source(self, sha256: str | None) -> Source | None:
        return self._journal.source(sha256)

    def leaderboard(self, task: str | None, batch_id: str | None, top: int) -> pl.DataFrame:
        everything = index.scan(self._home)
        return leaderboard(narrowed(everything, task, batch_id), everything, top)

    def promotions(self, task: str) -> pl.DataFrame:
        return promotions(self._rows(task), retirements(self._home))

    def constraints(self, task: str) -> pl.DataFrame:
        return constraints(self._rows(task))

    def funnel(self, task: str | None, batch_id: str | None) -> Funnel:
        return funnel(self._rows(task, batch_id))

    def table(self, task: str | None, batch_id: str | None) -> pl.DataFrame:
        return self._rows(task, batch_id).drop("offset", "task", "track_all").collect()

    def _rows(self, task: str | None = None, batch_id: str | None = None) -> pl.LazyFrame:
        return narrowed(index.scan(self._home), task, batch_id)

    def _records(self, rows: pl.LazyFrame) -> list[Record]:
        return self._journal.intact(rows.select("offset").collect().to_series())


def narrowed(rows: pl.LazyFrame, task: str | None, batch_id: str | None) -> pl.LazyFrame:
    if task is not None:
        rows = rows.filter((pl.col("target_region") == task) | (pl.col("task") == task))
    return rows if batch_id is None else rows.filter(batch_id=batch_id)
