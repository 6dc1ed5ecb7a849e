"""The champion of each task, hardware, serving set-up and rules: its latest standing promotion."""

from typing import NamedTuple

import polars as pl

from farm.judge.job import Champion
from farm.schema.record import Record
from farm.tracking.journal import Journal
from farm.tracking.rules import rules_of

_HISTORY = (
    "target_region", "task_sha256", "hardware", "serving", "rules", "candidate_id",
    "record_id", "candidate_path", "timestamp", "champion_id", "l3_speedup_vs_baseline",
    "l4_speedup_vs_baseline", "l4_speedup_ci_lower", "l4_speedup_ci_upper",
)  # fmt: skip


class ChampionKey(NamedTuple):
    """Its fields are columns of the index."""

    task: str | None
    hardware: str | None
    serving: str | None
    rules: str | None


def champion_key(record: Record) -> ChampionKey:
    return ChampionKey(record.task_key, record.hardware, record.serving, rules_of(record.options))


def reigning(rows: pl.LazyFrame) -> pl.LazyFrame:
    """The row of each champion. One that set-ups inherit reigns until it is beaten in any."""
    standing = rows.filter("promoted").filter(~pl.col("rolled_back"))
    beaten = standing.select("rules", record_id="champion_id")
    latest = standing.sort("offset").unique(ChampionKey._fields, keep="last")
    return latest.join(beaten, on=["rules", "record_id"], how="anti", nulls_equal=True)


def promotions(rows: pl.LazyFrame, retirements: dict[str, str]) -> pl.DataFrame:
    """Each title's history, with the latest first."""
    reason = pl.col("record_id").replace_strict(retirements, default=None, return_dtype=pl.String)
    champions = reigning(rows).select("offset").collect().to_series().implode()
    standing = (
        pl.when(pl.col("offset").is_in(champions))
        .then(pl.lit("champion"))
        .when(reason.is_not_null())
        .then(pl.lit("retired"))
        .when("rolled_back")
        .then(pl.lit("rolled back"))
        .otherwise(pl.lit("beaten"))
    )
    ordered = rows.filter("promoted").sort(*ChampionKey._fields, -pl.col("offset"))
    return ordered.select(*_HISTORY, standing=standing, reason=reason).collect()


class _Holder(NamedTuple):
    record_id: str
    source_sha256: str | None


class Champions:
    """A promotion is one line of the journal, so it either happened or did not."""

    def __init__(self, journal: Journal, rows: pl.LazyFrame) -> None:
        self._journal = journal
        holders = reigning(rows).select(*ChampionKey._fields, *_Holder._fields).collect()
        self._holders = {
            ChampionKey(*title): _Holder(id_, sha) for *title, id_, sha in holders.rows()
        }

    def notice(self, record: Record) -> None:
        if record.promoted:
            self._holders.pop(self._held_as(title := champion_key(record)), None)
            self._holders[title] = _Holder(record.record_id, record.source_sha256)

    def current(self, title: ChampionKey) -> Champion | None:
        if not (holder := self._holders.get(self._held_as(title))):
            return None
        if not (source := self._journal.source(holder.source_sha256)):
            raise RuntimeError(f"the champion's sources/{holder.source_sha256}.json is missing")
        return Champion(holder.record_id, source)

    def holder_id(self, title: ChampionKey) -> str | None:
        holder = self._holders.get(self._held_as(title))
        return holder.record_id if holder else None

    def was_measured_against_current(self, record: Record) -> bool:
        return record.champion_id == self.holder_id(champion_key(record))

    def _held_as(self, title: ChampionKey) -> ChampionKey:
        """A set-up with no champion inherits the one under its label less the last hash.

        That is how version 0.1.0 stored it, which does not say which weights it had won with.
        """
        if title in self._holders or not title.serving:
            return title
        return title._replace(serving=title.serving.rpartition("-")[0])
