"""Follows the journal: a run for each record worth a look, and a summary for the rest."""

import hashlib

import polars as pl

from farm.drafts import draft_of
from farm.home import Home
from farm.tracking import index
from farm.tracking.journal import Journal
from farm.tracking.leaderboard import bests
from farm.tracking.mlflow.runs import RunLogger
from farm.tracking.mlflow.sqlite import refresh_statistics
from farm.tracking.mlflow.store import Store
from farm.tracking.mlflow.summaries import log_summary


class MlflowMirror:
    """Safe to interrupt. After an error, make a new one: that doubles nothing already there."""

    def __init__(self, home: Home) -> None:
        self._home, self._journal, self._store = home, Journal(home), Store(home)
        self._runs = RunLogger(self._store, self._journal)
        digest = hashlib.sha256(home.tracking_uri.encode()).hexdigest()[:12]
        self._cursor = home.root / f"mlflow-{digest}.offset"
        self._rolled_back: set[int] = set()

    def catch_up(self) -> None:
        rows = index.scan(self._home)
        self._log_new(rows)
        taken_back = rows.filter("promoted").filter("rolled_back").select("offset").collect()
        for offset in set(taken_back["offset"]) - self._rolled_back:
            self._runs.roll_back(self._journal.at([offset])[0], rows)
            self._rolled_back.add(offset)

    def _log_new(self, rows: pl.LazyFrame) -> None:
        start = int(self._cursor.read_text() or 0) if self._cursor.exists() else 0
        columns = ("offset", "task", "batch_id", "track_all", "promoted")
        new = rows.filter(pl.col("offset") >= start).select(columns).collect()
        if new.is_empty():
            return
        shown = set(new.filter(pl.col("track_all") | pl.col("promoted"))["offset"])
        if not (brief := new.filter(~pl.col("track_all"))).is_empty():
            for batch_id in brief["batch_id"].unique(maintain_order=True):
                log_summary(self._store, batch_id, rows.filter(batch_id=batch_id))
            rivals = rows.filter(pl.col("task").is_in(brief["task"].unique().implode()))
            shown |= set(bests(rivals).filter(pl.col("offset") >= start).collect()["offset"])
        for offset in sorted(shown):
            self._runs.log(self._journal.at([offset])[0], rows)
            self._advance(offset)
        self._advance(new["offset"][-1])
        refresh_statistics(self._home.tracking_uri)

    def _advance(self, done: int) -> None:
        with draft_of(self._cursor) as draft:
            draft.write_text(str(done + 1))
