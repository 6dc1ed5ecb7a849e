"""Frees the space of old runs and sources. The journal, champions and each task's best stay."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl
from mlflow.entities import RunInfo, ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from farm.host.home import Home
from farm.tracking import index
from farm.tracking.leaderboard import bests
from farm.tracking.mlflow.ownership import Ownership
from farm.tracking.mlflow.store import OURS, Store


class Pruned(NamedTuple):
    runs: int
    sources: int
    freed_bytes: int  # In FARM_HOME's sources and artifacts.


def prune(home: Home, days: float, *, dry_run: bool) -> Pruned:
    cutoff, rows = time.time() - days * 86400, index.scan(home)
    best = pl.col("offset").is_in(bests(rows).collect()["offset"].implode())
    columns = ("record_id", "source_sha256", "task_sha256")
    kept = rows.filter(best | pl.col("promoted")).select(columns).collect()
    names = {name for row in kept.iter_rows() for name in row if name}
    store, ownership = Store(home), Ownership(rows)
    runs = [
        run.info
        for run in _runs_before(store, cutoff)
        if ownership.wrote(run) and run.data.tags.get("record_id") not in names
    ]
    sources = [
        path
        for path in home.sources.glob("[0-9a-f]" * 64 + ".json")
        if path.stem not in names and path.stat().st_mtime < cutoff
    ]
    folders = [home.root / "artifacts" / run.run_id for run in runs]
    files = [*sources, *(path for folder in folders for path in folder.rglob("*"))]
    pruned = Pruned(len(runs), len(sources), sum(p.stat().st_size for p in files if p.is_file()))
    if not dry_run:
        for path in sources:
            path.unlink()
        for run in runs:
            _delete(store, home, run)
    return pruned


def _runs_before(store: Store, cutoff: float) -> Iterator[Any]:
    old = f"tags.{OURS} LIKE '%' AND attributes.end_time < {int(cutoff * 1000)}"
    for experiment in store.client.search_experiments(max_results=50_000):
        page = None
        while page is None or page.token:
            page = store.client.search_runs(
                [experiment.experiment_id], old, ViewType.ALL, page_token=page and page.token
            )
            yield from page


def _delete(store: Store, home: Home, run: RunInfo) -> None:
    """Deleting only marks a run. Behind a server, removing it is for the server's owner.

    `mlflow gc` would also empty the trash of everybody's experiments and models.
    """
    store.client.delete_run(run.run_id)
    if not home.has_mlflow_server:
        get_artifact_repository(run.artifact_uri).delete_artifacts()
        store.client._tracking_client.store._hard_delete_run(run.run_id)
