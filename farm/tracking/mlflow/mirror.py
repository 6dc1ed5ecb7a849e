"""Follows the journal: a run for each record worth a look, and a summary for the rest."""

import hashlib

import polars as pl

from farm.host.atomic import atomic_write
from farm.host.home import Home
from farm.tracking import index
from farm.tracking.journal import Journal
from farm.tracking.leaderboard import bests
from farm.tracking.mlflow.refusals import unless_refused
from farm.tracking.mlflow.runs import RunLogger
from farm.tracking.mlflow.sqlite import refresh_statistics
from farm.tracking.mlflow.store import Store
from farm.tracking.mlflow.summaries import log_summary

_PLACE = ("offset", "record_id")


class MlflowMirror:
    """Safe to interrupt. After an error, make a new one: that doubles nothing already there."""

    def __init__(self, home: Home) -> None:
        self._home, self._journal, self._store = home, Journal(home), Store(home)
        self._runs = RunLogger(self._store, self._journal)
        digest = hashlib.sha256(home.tracking_uri.encode()).hexdigest()[:12]
        self._cursor = home.root / f"mlflow-{digest}.offset"
        if self._store.is_new():  # As when its database has been deleted.
            self._cursor.unlink(missing_ok=True)
        self._rolled_back: set[str] = set()

    def catch_up(self) -> None:
        rows = index.scan(self._home)
        self._log_new(rows)
        taken_back = rows.filter("promoted").filter("rolled_back").select(_PLACE)
        for offset, record_id in taken_back.collect().iter_rows():
            if record_id not in self._rolled_back:
                with unless_refused(f"the rollback of {record_id}"):
                    self._runs.roll_back(self._journal.at([offset])[0], rows)
                self._rolled_back.add(record_id)

    def _log_new(self, rows: pl.LazyFrame) -> None:
        if not (start := self._start(rows)):  # Any record may have a run already.
            self._runs = RunLogger(self._store, self._journal)
        columns = (*_PLACE, "task", "batch_id", "track_all", "promoted")
        new = rows.filter(pl.col("offset") >= start).select(columns).collect()
        if new.is_empty():
            return
        shown = pl.col("track_all") | pl.col("promoted")
        if not (brief := new.filter(~pl.col("track_all"))).is_empty():
            for batch_id in brief["batch_id"].unique(maintain_order=True):
                with unless_refused(f"the summary of batch {batch_id}"):
                    log_summary(self._store, batch_id, rows.filter(batch_id=batch_id))
            rivals = rows.filter(pl.col("task").is_in(brief["task"].unique().implode()))
            shown |= pl.col("offset").is_in(bests(rivals).collect()["offset"].implode())
        for offset, record_id in new.filter(shown).select(_PLACE).iter_rows():
            with unless_refused(f"record {record_id}"):
                self._runs.log(self._journal.at([offset])[0], rows)
            self._advance(offset, record_id)
        self._advance(*new.select(_PLACE).row(-1))
        refresh_statistics(self._home.tracking_uri)

    def _start(self, rows: pl.LazyFrame) -> int:
        """Where the cursor points, or 0 if it is damaged or the journal has been replaced."""
        try:
            start, _, record_id = self._cursor.read_text().partition(" ")
            last = rows.filter(offset=int(start) - 1).select("record_id").collect()["record_id"]
        except (FileNotFoundError, ValueError):
            return 0
        # A cursor that version 0.1.0 stored names no record.
        return int(start) if len(last) and record_id in ("", last[0]) else 0

    def _advance(self, offset: int, record_id: str) -> None:
        with atomic_write(self._cursor) as draft:
            draft.write_text(f"{offset + 1} {record_id}")
