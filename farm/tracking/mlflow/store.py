"""The farm's experiments in an MLflow store, and links to them."""

import json
from datetime import datetime
from typing import Any

from mlflow import MlflowClient

from farm.home import Home
from farm.record import Record

UNNAMED_TASKS = "submitted-tasks"
SUMMARIES = "batch-summaries"
OURS = "kernel_farm"  # A tag on every run that the farm has made, in a store that others may share.
_COLUMNS = (
    "tags.`standing`", "tags.`verdict`", "tags.`error_class`", "metrics.`l3_speedup_vs_baseline`",
    "metrics.`l3_time_us`", "metrics.`l4_speedup_vs_baseline`", "tags.`dsl`", "tags.`hardware`",
)  # fmt: skip


class Store:
    def __init__(self, home: Home) -> None:
        self.client = MlflowClient(home.tracking_uri, home.tracking_uri)
        # Left to itself, a database puts artifacts under the working folder. A server has its own.
        self._artifacts = None if home.has_mlflow_server else (home.root / "artifacts").as_uri()

    def experiment(self, name: str) -> str:
        if not (found := self.client.get_experiment_by_name(name)):
            tags = {"mlflow.experimentKind": "custom_model_development"}  # Opens on its runs.
            return self.client.create_experiment(name, self._artifacts, tags)
        if found.lifecycle_stage == "deleted":  # Its name cannot be used again.
            self.client.restore_experiment(found.experiment_id)
        return found.experiment_id

    def ranked_view(self, name: str) -> str:
        """A link. MLflow sorts by one key, so `standing` puts the champion above the speedups."""
        experiment_id = self.experiment(name)
        view = {"orderByKey": _COLUMNS[0], "orderByAsc": False, "selectedColumns": _COLUMNS}
        self.client.set_experiment_tag(
            experiment_id, "mlflow.sharedViewState.ranked", json.dumps(view)
        )
        query = "viewStateShareKey=ranked&workflowType=machine_learning"
        return f"#/experiments/{experiment_id}/runs?{query}"

    def run_of(self, record: Record) -> Any:
        """None if it has none. Another farm's record may have its id, but not its time as well."""
        same_time = f"attributes.start_time = {start_time(record.timestamp)}"
        return self._first(
            experiment_name(record), f"{same_time} AND tags.record_id = '{record.record_id}'"
        )

    def summary_of(self, batch_id: str) -> Any:
        return self._first(SUMMARIES, f"tags.batch_id = '{batch_id}'")

    def latest_start(self, experiment_id: str) -> int:
        runs = self.client.search_runs([experiment_id], max_results=1)  # The latest come first.
        return runs[0].info.start_time if runs else 0

    def _first(self, experiment_name: str, condition: str) -> Any:
        """`condition` holds the farm's ids, and never a user's text."""
        if not (experiment := self.client.get_experiment_by_name(experiment_name)):
            return None
        runs = self.client.search_runs([experiment.experiment_id], condition, max_results=1)
        return runs[0] if runs else None


def start_time(timestamp: datetime) -> int:
    """That of a record's run, in milliseconds."""
    return int(timestamp.timestamp() * 1000)


def experiment_name(record: Record) -> str:
    name = (record.target_region or "").replace("\0", "")[:200]
    return name if record.task_is_named and name.strip() else UNNAMED_TASKS
