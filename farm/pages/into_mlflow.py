"""Links into MLflow. Each is looked up when it is followed, so no page waits for MLflow's store."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import polars as pl
from fastapi import APIRouter, HTTPException
from fastapi.responses import RedirectResponse
from mlflow.exceptions import MlflowException

from farm.host.home import Home
from farm.pages.rows import Recorded
from farm.tracking.archive import narrowed
from farm.tracking.mlflow.registry import model_name, versions_of
from farm.tracking.mlflow.store import Store, experiment_name

router = APIRouter(prefix="/mlflow")
_BEHIND = "MLflow may still be catching up, which it does while a farm runs."


@router.get("")
def experiments(recorded: Recorded, task: str | None = None) -> RedirectResponse:
    if task is None:
        return _into(recorded.home, "experiments")
    last = narrowed(recorded.rows, task, None).select("offset").tail(1).collect()
    with _store(recorded.home) as store:
        for row in recorded.with_records(last):
            if found := store.client.get_experiment_by_name(experiment_name(row["record"])):
                return _into(recorded.home, f"experiments/{found.experiment_id}/runs")
    raise HTTPException(404, f"MLflow has no runs of this task. {_BEHIND}")


@router.get("/run")
def run(recorded: Recorded, record: str) -> RedirectResponse:
    with _store(recorded.home) as store:
        if not (found := store.run_of(recorded.record(record))):
            raise HTTPException(
                404,
                "MLflow has no run for this record. With the profile rl it gets only each task's "
                f"best so far, and `farm prune` deletes old runs. {_BEHIND}",
            )
    return _into(recorded.home, _route(found))


@router.get("/version")
def version(recorded: Recorded, record: str) -> RedirectResponse:
    own = recorded.record(record)
    with _store(recorded.home) as store:
        if not (found := versions_of(store.client, own).get(own.record_id)):
            raise HTTPException(404, f"MLflow has no model version for this record. {_BEHIND}")
    return _into(recorded.home, f"models/{quote(model_name(own))}/versions/{found.version}")


@router.get("/summary")
def summary(recorded: Recorded, batch: str) -> RedirectResponse:
    first = narrowed(recorded.rows, None, batch).select(pl.col("timestamp").first())
    began = first.collect().item()
    with _store(recorded.home) as store:
        # One that version 0.1.0 stored starts when it was first logged.
        if not (found := began and (store.summary_of(batch, began) or store.summary_of(batch))):
            raise HTTPException(404, f"MLflow has no summary of this batch. {_BEHIND}")
    return _into(recorded.home, _route(found))


@contextmanager
def _store(home: Home) -> Iterator[Store]:
    try:
        yield Store(home)
    except MlflowException as error:
        raise HTTPException(502, f"MLflow did not answer: {error.message}") from None


def _route(run: Any) -> str:
    return f"experiments/{run.info.experiment_id}/runs/{run.info.run_id}"


def _into(home: Home, route: str) -> RedirectResponse:
    """Left to itself, MLflow opens in its GenAI mode, where an experiment looks empty."""
    server = home.tracking_uri.rstrip("/") if home.has_mlflow_server else ""
    return RedirectResponse(f"{server}/#/{route}?workflowType=machine_learning")
