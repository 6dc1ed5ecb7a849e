"""A record as an MLflow run."""

import re
import tempfile
from pathlib import Path
from typing import Any

import polars as pl
from mlflow.entities import Metric, Param

from farm.record import Record
from farm.tracking.champions import reigning, title_of
from farm.tracking.journal import Journal
from farm.tracking.mlflow import registry
from farm.tracking.mlflow.artifacts import write_artifacts
from farm.tracking.mlflow.store import OURS, Store, experiment_name

_TAGS = (
    "record_id", "candidate_id", "batch_id", "verdict", "failed_level", "error_class", "dsl",
    "hardware", "serving", "target_region", "feedback",
)  # fmt: skip
MAX_TEXT = 2000
MAX_OWN_TAGS = 50


class RunLogger:
    def __init__(self, store: Store, journal: Journal) -> None:
        self._store, self._client, self._journal = store, store.client, journal
        self._may_exist = True  # Until one does not, as records come in order. Searching is slow.

    def log(self, record: Record, rows: pl.LazyFrame) -> None:
        experiment_id = self._store.experiment(experiment_name(record))
        run = self._may_exist and self._store.run_with(experiment_id, "record_id", record.record_id)
        self._may_exist = bool(run)
        millis = int(record.timestamp.timestamp() * 1000)
        run = run or self._client.create_run(experiment_id, millis, _tags(record), _name(record))
        if run.info.status == "FINISHED":
            return
        figures = {name: value for name, value in record if isinstance(value, float | bool)}
        metrics = [Metric(name, float(value), millis, 0) for name, value in figures.items()]
        self._client.log_batch(run.info.run_id, metrics, _params(record))
        rival = self._champion_of(record, rows)
        with tempfile.TemporaryDirectory() as folder:
            write_artifacts(Path(folder), record, rival, self._journal)
            self._client.log_artifacts(run.info.run_id, folder)
        if record.promoted:
            self._crown(record, run, rival)
        self._client.set_terminated(run.info.run_id, end_time=millis)

    def roll_back(self, record: Record, rows: pl.LazyFrame) -> None:
        self._set_standing(record, "- (rolled back)")
        same_title = pl.all_horizontal(
            pl.col(name).eq_missing(value) for name, value in title_of(record)._asdict().items()
        )
        offsets = reigning(rows).filter(same_title).select("offset").collect()["offset"]
        heir = next(iter(self._journal.at(offsets)), None)
        if heir:
            self._set_standing(heir, registry.ALIAS)
        registry.hand_over(self._client, record, heir)

    def _champion_of(self, record: Record, rows: pl.LazyFrame) -> Record | None:
        if not record.champion_id:
            return None
        offsets = rows.filter("promoted", record_id=record.champion_id).select("offset").collect()
        return next(iter(self._journal.at(offsets["offset"])), None)

    def _crown(self, record: Record, run: Any, deposed: Record | None) -> None:
        registry.crown(self._client, record, run, deposed)
        if deposed:
            self._set_standing(deposed, _standing(deposed))
        self._client.set_tag(run.info.run_id, "standing", registry.ALIAS)

    def _set_standing(self, record: Record, standing: str) -> None:
        experiment_id = self._store.experiment(experiment_name(record))
        if run := self._store.run_with(experiment_id, "record_id", record.record_id):
            self._client.set_tag(run.info.run_id, "standing", standing)


def _standing(record: Record) -> str:
    """As text it sorts as the speedup does, and below the word `champion`."""
    speedup = record.l3_speedup_vs_baseline
    if not speedup or record.verdict in ("rejected", "error") or record.replay_of:
        return "-" if not record.l2_pass or record.verdict == "rejected" else "0 (right)"
    return f"{min(speedup, 999):07.3f}x"


def _name(record: Record) -> str:
    return _text(record.name)[:200]


def _tags(record: Record) -> dict[str, str]:
    tags = {name: getattr(record, name) for name in _TAGS}
    tags |= {OURS: "record", "standing": _standing(record)}
    own = record.tags if isinstance(record.tags, dict) else dict.fromkeys(record.tags or [], "true")
    for key, value in list(own.items())[:MAX_OWN_TAGS]:
        tags["tag." + re.sub(r"[^\w-]+", "_", key)[:100]] = value
    return {name: _text(value) for name, value in tags.items() if value is not None}


def _params(record: Record) -> list[Param]:
    values = {**dict(record.code_features or {}), "source_sha256": record.source_sha256}
    return [Param(name, str(value)) for name, value in values.items() if value is not None]


def _text(value: object) -> str:
    """PostgreSQL refuses a NUL, and one such record would stop the mirror for ever."""
    return str(value)[:MAX_TEXT].replace("\0", "\\x00")
