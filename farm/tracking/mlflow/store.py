"""The farm's experiments in an MLflow store, and links to them."""

import json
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

    def run_with(self, experiment_id: str, tag: str, value: str) -> Any:
        """`value` is one of the farm's ids, and never a user's text."""
        found = self.client.search_runs([experiment_id], f"tags.{tag} = '{value}'", max_results=1)
        return found[0] if found else None


def experiment_name(record: Record) -> str:
    named = record.task_is_named and record.target_region
    return named.replace("\0", "")[:200] if named else UNNAMED_TASKS
