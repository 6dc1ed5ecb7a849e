"""The index's rows, held in memory, so that a page of a large archive opens quickly."""

import threading
from dataclasses import dataclass
from typing import Annotated, Any

import polars as pl
from fastapi import Depends, HTTPException, Request

from farm.host.home import Home
from farm.schema.record import Record
from farm.tracking import index
from farm.tracking.journal import Journal
from farm.tracking.leaderboard import BOARD, SPEEDUP

_REPEATED = (
    *BOARD, "target_region", "batch_id", "dsl", "verdict", "failed_level", "error_class", "lesson",
    "proof",
)  # fmt: skip
_OTHERS = (
    "offset", "record_id", "candidate_id", "candidate_path", "timestamp", "source_sha256",
    "champion_id", "replay_of", "promoted", "track_all", "^l[0-4]_pass$", SPEEDUP, "l3_time_us",
    "l3_bw_utilization", "l4_speedup_vs_baseline",
)  # fmt: skip
_MAX_CHUNKS = 32


@dataclass(frozen=True)
class Snapshot:
    """What the farm had recorded when a page was asked for."""

    home: Home
    rows: pl.LazyFrame

    @property
    def journal(self) -> Journal:
        return Journal(self.home)

    def record(self, record_id: str) -> Record:
        offsets = self.rows.filter(record_id=record_id).select("offset").collect()["offset"]
        if offsets.is_empty():
            raise HTTPException(404, f"There is no record {record_id}.")
        return self.journal.at(offsets)[-1]

    def with_records(self, rows: pl.DataFrame) -> list[dict[str, Any]]:
        """Each row, with its whole `record` from the journal, unless that line is damaged."""
        return [
            row | {"record": record}
            for row in rows.to_dicts()
            for record in self.journal.intact([row["offset"]])
        ]


class HeldRows:
    def __init__(self, home: Home) -> None:
        self._home, self._lock = home, threading.Lock()
        self._rows = self._read(since=0)

    def snapshot(self) -> Snapshot:
        with self._lock:
            self._catch_up()
            rows = index.with_rollbacks(self._rows.lazy(), self._home).collect()
        return Snapshot(self._home, rows.lazy())

    def _catch_up(self) -> None:
        last = self._rows.tail(1)
        new = self._read(since=last["offset"][0] if len(last) else 0)
        if last.is_empty():
            self._rows = new
        elif not new.head(1).equals(last):  # The journal has been replaced.
            self._rows = self._read(since=0)
        elif len(new) > 1:
            crowded = self._rows.n_chunks() > _MAX_CHUNKS
            self._rows = pl.concat([self._rows, new[1:]], rechunk=crowded)

    def _read(self, since: int) -> pl.DataFrame:
        rows = index.scan(self._home, since)
        return rows.select(pl.col(_REPEATED).cast(pl.Categorical), *_OTHERS).collect().rechunk()


def _snapshot(request: Request) -> Snapshot:
    return request.app.state.rows.snapshot()


Recorded = Annotated[Snapshot, Depends(_snapshot)]
