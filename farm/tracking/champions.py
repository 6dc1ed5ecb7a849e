"""The champion of each task, hardware and serving set-up: its latest promotion that stands."""

from typing import NamedTuple

import polars as pl

from farm.job import Champion
from farm.record import Record
from farm.tracking.journal import Journal

_HISTORY = (
    "target_region", "task_sha256", "hardware", "serving", "candidate_id", "record_id",
    "candidate_path", "timestamp", "champion_id", "l3_speedup_vs_baseline",
    "l4_speedup_vs_baseline", "l4_speedup_ci_lower", "l4_speedup_ci_upper",
)  # fmt: skip


class Title(NamedTuple):
    """Its fields are columns of the index."""

    task: str | None
    hardware: str | None
    serving: str | None


def title_of(record: Record) -> Title:
    return Title(record.task_key, record.hardware, record.serving)


def reigning(rows: pl.LazyFrame) -> pl.LazyFrame:
    standing = rows.filter("promoted").filter(~pl.col("rolled_back"))
    return standing.sort("offset").unique(Title._fields, keep="last")


def promotions(rows: pl.LazyFrame) -> pl.DataFrame:
    """Each title's history, with the latest first."""
    champions = reigning(rows).select("offset").collect().to_series().implode()
    standing = (
        pl.when(pl.col("offset").is_in(champions))
        .then(pl.lit("champion"))
        .when("rolled_back")
        .then(pl.lit("rolled back"))
        .otherwise(pl.lit("beaten"))
    )
    ordered = rows.filter("promoted").sort(*Title._fields, -pl.col("offset"))
    return ordered.select(*_HISTORY, standing=standing).collect()


class Champions:
    """A promotion is one line of the journal, so it either happened or did not."""

    def __init__(self, journal: Journal, rows: pl.LazyFrame) -> None:
        self._journal = journal
        holders = journal.at(reigning(rows).select("offset").collect().to_series())
        self._holders = {title_of(record): record for record in holders}

    def notice(self, record: Record) -> None:
        if record.promoted:
            self._holders[title_of(record)] = record

    def current(self, title: Title) -> Champion | None:
        if not (holder := self._holders.get(title)):
            return None
        if not (source := self._journal.source(holder.source_sha256)):
            raise RuntimeError(f"the champion's sources/{holder.source_sha256}.json is missing")
        return Champion(holder.record_id, source)

    def was_measured_against_current(self, record: Record) -> bool:
        holder = self._holders.get(title_of(record))
        return record.champion_id == (holder.record_id if holder else None)
