"""The farm's experiments and runs in an MLflow store."""

from datetime import datetime
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import ViewType

from farm.host.home import Home
from farm.schema.record import Record
from farm.tracking.links import DEFAULT_PORT
from farm.tracking.mlflow.descriptions import DESCRIPTION, describe_experiment

UNNAMED_TASKS = "submitted-tasks"
SUMMARIES = "batch-summaries"
OURS = "kernel_farm"  # A tag on every run that the farm has made, in a store that others may share.


class Store:
    def __init__(self, home: Home) -> None:
        self.client = MlflowClient(home.tracking_uri, home.tracking_uri)
        # Left to itself, a database puts artifacts under the working folder. A server has its own.
        self._artifacts = None if home.has_mlflow_server else (home.root / "artifacts").as_uri()
        # Where a description's links lead. Somebody else's server does not have the farm's pages.
        self.site = f"http://127.0.0.1:{DEFAULT_PORT}" if home.has_mlflow_server else ""

    def experiment(self, name: str) -> str:
        """Its id. It is made if need be, and given a description unless it has one."""
        if not (found := self.client.get_experiment_by_name(name)):
            tags = {"mlflow.experimentKind": "custom_model_development"}  # Opens on its runs.
            self.client.create_experiment(name, self._artifacts, tags)
            found = self.client.get_experiment_by_name(name)
        if found.lifecycle_stage == "deleted":  # Its name cannot be used again.
            self.client.restore_experiment(found.experiment_id)
        if DESCRIPTION not in found.tags:
            task = None if name in (UNNAMED_TASKS, SUMMARIES) else name
            description = describe_experiment(task, self.site)
            self.client.set_experiment_tag(found.experiment_id, DESCRIPTION, description)
        return found.experiment_id

    def is_new(self) -> bool:
        """Whether it has only MLflow's own default experiment."""
        found = self.client.search_experiments(ViewType.ALL, max_results=2)
        return all(experiment.experiment_id == "0" for experiment in found)

    def run_of(self, record: Record) -> Any:
        """None if it has none. Another farm's record may have its id, but not its time as well."""
        same_time = f"attributes.start_time = {start_time(record.timestamp)}"
        return self._first(
            experiment_name(record), f"{same_time} AND tags.record_id = '{record.record_id}'"
        )

    def summary_of(self, batch_id: str, began: datetime | None = None) -> Any:
        """Every farm has a batch `gateway`: the time of its first record tells them apart."""
        same_time = f"attributes.start_time = {start_time(began)} AND " if began else ""
        return self._first(SUMMARIES, f"{same_time}tags.batch_id = '{batch_id}'")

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
