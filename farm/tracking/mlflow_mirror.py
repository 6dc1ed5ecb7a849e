"""Copies the journal into MLflow: a run for each record, and a model version for each champion."""

import hashlib
import re
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from farm.home import Home
from farm.record import Record
from farm.tracking.journal import Journal

ALIAS = "champion"
UNNAMED_TASKS = "submitted-tasks"
_TAGS = (
    "record_id", "candidate_id", "batch_id", "verdict", "failed_level", "error_class", "dsl",
    "hardware", "serving", "target_region",
)  # fmt: skip
_MAX_TEXT = 2000


class MlflowMirror:
    def __init__(self, home: Home, journal: Journal) -> None:
        self._home, self._journal = home, journal
        uri = home.tracking_uri
        self._client = MlflowClient(uri, uri)
        self._local = uri.startswith("sqlite:")
        self._cursor = home.root / f"mlflow-{hashlib.sha256(uri.encode()).hexdigest()[:12]}.offset"

    def catch_up(self) -> None:
        """Safe to interrupt: a record that is there, in whole or in part, is not doubled."""
        start = int(self._cursor.read_text() or 0) if self._cursor.exists() else 0
        for record, end in self._journal.read(start):
            self._log(record)
            self._cursor.write_text(str(end))

    def _log(self, record: Record) -> None:
        run = self._run_for(record)
        run_id, millis = run.info.run_id, run.info.start_time
        if run.info.status != "FINISHED":
            metrics = [Metric(name, value, millis, 0) for name, value in _metrics(record).items()]
            params = [
                Param(name, str(value)[:_MAX_TEXT]) for name, value in _params(record).items()
            ]
            self._client.log_batch(run_id, metrics, params)
            self._client.log_text(run_id, record.model_dump_json(indent=1), "record.json")
            if record.source_sha256:
                source = self._journal.source(record.source_sha256)
                for name, text in {**source.helpers, "candidate": source.text}.items():
                    self._client.log_text(run_id, text, f"kernel/{name}.py")
            if record.promoted:
                self._crown(record, run)
            self._client.set_terminated(run_id, end_time=millis)

    def _run_for(self, record: Record) -> Any:
        name = (
            record.target_region if record.task_is_named and record.target_region else UNNAMED_TASKS
        )
        if experiment := self._client.get_experiment_by_name(name):
            experiment_id = experiment.experiment_id
            if experiment.lifecycle_stage == "deleted":  # Its name cannot be used again.
                self._client.restore_experiment(experiment_id)
        else:
            # Left to itself, a local store puts artifacts under the working folder.
            location = (self._home.root / "artifacts").as_uri() if self._local else None
            experiment_id = self._client.create_experiment(name, location)
        if found := self._client.search_runs(
            [experiment_id], f"tags.record_id = '{record.record_id}'"
        ):
            return found[0]
        millis = int(record.timestamp.timestamp() * 1000)
        return self._client.create_run(
            experiment_id, millis, _tags(record), record.candidate_id[:200]
        )

    def _crown(self, record: Record, run: Any) -> None:
        name = model_name(record)
        if not self._client.search_registered_models(f"name = '{name}'"):
            self._client.create_registered_model(name)
        versions = self._client.search_model_versions(f"run_id = '{run.info.run_id}'")
        source = f"{run.info.artifact_uri}/kernel"
        version = (
            versions[0]
            if versions
            else self._client.create_model_version(name, source, run.info.run_id)
        )
        self._client.set_registered_model_alias(name, ALIAS, version.version)


def model_name(record: Record) -> str:
    parts = [record.target_region, (record.task_sha256 or "")[:12], record.hardware, record.serving]
    return ".".join(re.sub(r"[^\w-]+", "-", part)[:80] for part in parts if part)


def _tags(record: Record) -> dict[str, str]:
    tags = {name: getattr(record, name) for name in (*_TAGS, "feedback")}
    own = record.tags if isinstance(record.tags, dict) else dict.fromkeys(record.tags or [], "true")
    for key, value in own.items():
        tags["tag." + re.sub(r"[^\w-]+", "_", key)[:100]] = value
    return {name: str(value)[:_MAX_TEXT] for name, value in tags.items() if value is not None}


def _metrics(record: Record) -> dict[str, float]:
    return {name: float(value) for name, value in record if isinstance(value, float | bool)}


def _params(record: Record) -> dict[str, Any]:
    values = {**dict(record.code_features or {}), "source_sha256": record.source_sha256}
    return {name: value for name, value in values.items() if value is not None}
