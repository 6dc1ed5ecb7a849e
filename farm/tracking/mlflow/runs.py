"""A record as an MLflow run."""

import hashlib
import re
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from mlflow.entities import Metric, Param

from farm.schema.record import Record
from farm.tracking.champions import Champions, champion_key
from farm.tracking.journal import Journal
from farm.tracking.leaderboard import promoted_record
from farm.tracking.mlflow import registry
from farm.tracking.mlflow.artifacts import write_artifacts
from farm.tracking.mlflow.descriptions import DESCRIPTION, describe_run
from farm.tracking.mlflow.refusals import unless_refused
from farm.tracking.mlflow.store import OURS, Store, experiment_name, start_time
from farm.tracking.rollbacks import retirements

_TAGS = (
    "record_id", "candidate_id", "batch_id", "verdict", "failed_level", "error_class", "dsl",
    "hardware", "serving", "target_region", "feedback",
)  # fmt: skip
MAX_TEXT = 2000
MAX_OWN_TAGS = 50


class RunLogger:
    def __init__(self, store: Store, journal: Journal) -> None:
        self._store, self._client, self._journal = store, store.client, journal
        self._latest_start = cache(store.latest_start)  # Of the runs from before this logger's.

    def log(self, record: Record, rows: pl.LazyFrame) -> None:
        experiment_id = self._store.experiment(experiment_name(record))
        millis = start_time(record.timestamp)
        may_exist = millis <= self._latest_start(experiment_id)  # Searching is slow.
        run = may_exist and self._store.run_of(record)
        if not run:
            tags = _tags(record) | {DESCRIPTION: describe_run(record, self._store.site)}
            run = self._client.create_run(experiment_id, millis, tags, _name(record))
        if run.info.status != "RUNNING":
            return
        metrics = [Metric(name, value, millis, 0) for name, value in _figures(record).items()]
        self._client.log_batch(run.info.run_id, metrics, _params(record))
        rival = promoted_record(record.champion_id, rows, self._journal)
        with unless_refused(f"the files of {record.record_id}"), TemporaryDirectory() as folder:
            write_artifacts(Path(folder), record, rival, self._journal)
            self._client.log_artifacts(run.info.run_id, folder)
        if record.promoted:
            self._crown(record, run, rival)
        self._client.set_terminated(run.info.run_id, _status(record), millis)

    def roll_back(self, record: Record, rows: pl.LazyFrame) -> None:
        reason = retirements(self._journal.home).get(record.record_id)
        self._set_standing(record, "- (retired)" if reason else "- (rolled back)")
        heir_id = Champions(self._journal, rows).holder_id(champion_key(record))
        heir = promoted_record(heir_id, rows, self._journal)
        if heir:
            self._set_standing(heir, registry.ALIAS)
        registry.hand_over(self._client, record, heir, reason)

    def _crown(self, record: Record, run: Any, deposed: Record | None) -> None:
        registry.crown(self._store, record, run, deposed)
        if deposed:
            self._set_standing(deposed, _standing(deposed))
        self._client.set_tag(run.info.run_id, "standing", registry.ALIAS)

    def _set_standing(self, record: Record, standing: str) -> None:
        if run := self._store.run_of(record):
            self._client.set_tag(run.info.run_id, "standing", standing)


def _status(record: Record) -> str:
    """MLflow gives a green tick to FINISHED alone, so a kernel that was never judged lacks it."""
    if record.verdict in ("rejected", "invalid_task"):
        return "FAILED"
    unjudged = record.verdict == "error" or (record.verdict == "incomplete" and not record.l2_pass)
    return "KILLED" if unjudged else "FINISHED"


def _figures(record: Record) -> dict[str, float]:
    """The flat fields, which hold L4's interval, and L3's intervals."""
    figures = {name: float(value) for name, value in record if isinstance(value, float | bool)}
    if l3 := record.l3:
        intervals = {
            "l3_speedup": l3.speedup_vs_baseline,
            "l3_speedup_vs_champion": l3.speedup_vs_champion,
        }
        for name, interval in intervals.items():
            if interval:
                figures |= {f"{name}_ci_lower": interval.lower, f"{name}_ci_upper": interval.upper}
    return figures


def _standing(record: Record) -> str:
    """As text it sorts as the speedup does, and below the word `champion`."""
    if not record.l2_pass or record.verdict in ("rejected", "error") or record.replay_of:
        return "-"
    speedup = record.l3_speedup_vs_baseline
    return f"{min(speedup, 999):07.3f}x" if speedup else "- right, not timed"


def _name(record: Record) -> str:
    return _text(record.name)[:200]


def _tags(record: Record) -> dict[str, str]:
    tags = {name: getattr(record, name) for name in _TAGS}
    tags |= {OURS: "record", "standing": _standing(record)}
    if proof := record.proof:
        tags |= {"proof": proof.status, **{f"proof.{k}": v for k, v in proof.facts.items()}}
    own = record.tags if isinstance(record.tags, dict) else dict.fromkeys(record.tags or [], "true")
    for key, value in list(own.items())[:MAX_OWN_TAGS]:
        tags[_tag_name(key)] = value
    return {name: _text(value) for name, value in tags.items() if value is not None}


def _tag_name(key: str) -> str:
    """A name that MLflow would refuse ends in its hash, so that no two become one."""
    allowed = re.sub(r"[^\w.: -]", "_", key)[:100]
    suffix = "" if allowed == key else f"/{hashlib.sha256(key.encode()).hexdigest()[:8]}"
    return f"tag.{allowed}{suffix}"


def _params(record: Record) -> list[Param]:
    values = {**dict(record.code_features or {}), "source_sha256": record.source_sha256}
    return [Param(name, str(value)) for name, value in values.items() if value is not None]


def _text(value: object) -> str:
    """PostgreSQL refuses a NUL, with an error that looks like an outage."""
    return str(value)[:MAX_TEXT].replace("\0", "\\x00")
