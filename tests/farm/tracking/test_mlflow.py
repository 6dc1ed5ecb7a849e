"""Each test runs on SQLite and on a real PostgreSQL server."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import psycopg2
import pytest
from local_cluster import free_port
from mlflow import MlflowClient
from mlflow.entities import ViewType
from records import HOSTILE, every_level, outcome_of, rejected

from farm.tracking.archive import Archive
from farm.tracking.ledger import Ledger
from farm.tracking.mlflow.mirror import MlflowMirror
from farm.tracking.prune import prune


@pytest.fixture(scope="module")
def postgres():
    """The URI of a server, less the database."""
    debian = ":".join(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
    if not (pg_ctl := shutil.which("pg_ctl", path=f"{debian}:{os.environ['PATH']}")):
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        port, user = free_port(), "nobody" if os.geteuid() == 0 else None  # It refuses root.
        if user:
            shutil.chown(folder, user)

        def control(*arguments):
            command = [pg_ctl, "-s", "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True)

        control("init", "-o", "-U farm -A trust -E UTF8 --no-sync")
        control("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F")
        try:
            yield f"postgresql+psycopg2://farm@127.0.0.1:{port}"
        finally:
            control("stop", "-m", "immediate")


@pytest.fixture(params=["sqlite", "postgres"])
def client(request, store, monkeypatch):
    if request.param == "postgres":
        server, name = request.getfixturevalue("postgres"), f"farm{free_port()}"
        with closing(psycopg2.connect(server.replace("+psycopg2", "") + "/postgres")) as link:
            link.autocommit = True
            link.cursor().execute(f"CREATE DATABASE {name}")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{server}/{name}")
    return MlflowClient(store.tracking_uri, store.tracking_uri)


def runs_of(client, experiment, view=ViewType.ACTIVE_ONLY):
    experiment_id = client.get_experiment_by_name(experiment).experiment_id
    runs = client.search_runs([experiment_id], run_view_type=view, order_by=["tags.standing DESC"])
    return {run.data.tags.get("record_id", run.info.run_name): run for run in runs}


def test_each_record_and_champion_arrives_once_and_the_champion_sorts_first(store, client):
    client.delete_experiment(client.create_experiment("rms_norm", (store.root / "a").as_uri()))
    Ledger(store).record(
        [
            rejected("bad", "crash", HOSTILE * 200, candidate_id=HOSTILE, tags={HOSTILE: HOSTILE}),
            outcome_of("old", 1.1, won=True),
            outcome_of("tie", 12.5),
            outcome_of("new", 2, won=True, champion_id="old", **every_level(2)),
        ]
    )
    MlflowMirror(store).catch_up()
    next(store.root.glob("*.offset")).unlink()
    MlflowMirror(store).catch_up()

    runs = runs_of(client, "rms_norm")
    assert list(runs) == ["new", "tie", "old", "bad"]
    assert len(client.search_runs([runs["new"].info.experiment_id])) == 4
    champion = client.get_model_version_by_alias("rms_norm.H100-80GB", "champion")
    assert (int(champion.version), champion.tags["beat"]) == (2, "old")
    assert champion.run_id == runs["new"].info.run_id
    files = Path(client.download_artifacts(champion.run_id, "", str(store.run)))
    assert sorted(path.name for path in files.glob("plots/*")) == [
        "l2_deviation.png", "l3_roofline.png", "l3_speedup.png", "l4_serving.png",
    ]  # fmt: skip
    assert (files / "diff_from_champion.txt").read_text().endswith("-# old\n+# new")
    assert "stalled: wait" in (files / "ncu.txt").read_text()
    if store.tracking_uri.startswith("sqlite"):
        with closing(sqlite3.connect(store.root / "mlflow.db")) as database:
            analysed = {table for (table,) in database.execute("SELECT tbl FROM sqlite_stat1")}
        assert {"tags", "latest_metrics"} <= analysed


def test_the_alias_and_the_standing_follow_rollbacks(store, client):
    ledger, mirror = Ledger(store), MlflowMirror(store)
    ledger.record(
        [outcome_of("old", 1.1, won=True), outcome_of("new", 2, won=True, champion_id="old")]
    )

    def after_rolling_back(record_id):
        ledger.roll_back(record_id)
        mirror.catch_up()
        MlflowMirror(store).catch_up()
        aliases = client.get_registered_model("rms_norm.H100-80GB").aliases
        runs = runs_of(client, "rms_norm")
        first, *_ = runs
        return list(map(int, aliases.values())), runs["old"].data.tags["standing"], first

    assert after_rolling_back("new") == ([1], "champion", "old")
    assert after_rolling_back("old")[:2] == ([], "- (rolled back)")


def test_rl_sends_summaries_and_bests_and_pruning_keeps_bests_and_champions(store, client):
    ledger, mirror = Ledger(store), MlflowMirror(store)

    def step(*speedups):
        ledger.record(
            [
                outcome_of(f"{task}{s}", s, rl=True, target_region=task, task_is_named=False)
                for task, s in speedups
            ]
        )
        mirror.catch_up()
        return sorted(runs_of(client, "submitted-tasks"))

    assert step(("a", 1), ("a", 2), ("b", 1), ("c", None)) == ["a2", "b1"]
    assert step(("a", 1.5), ("b", 3)) == ["a2", "b1", "b3"]
    [summary] = runs_of(client, "batch-summaries").values()
    assert (summary.data.metrics["submitted"], summary.data.metrics["passed.L2"]) == (6, 5)

    ledger.record(
        [outcome_of("old", 1, won=True), outcome_of("new", 2, won=True, champion_id="old")]
    )
    mirror.catch_up()
    mine = client.create_run(summary.info.experiment_id, run_name="mine").info.run_id
    client.set_terminated(mine)
    journal = store.journal.read_bytes()
    assert prune(store, 1, dry_run=False)[:2] == (0, 0)
    assert prune(store, 0, dry_run=True) == prune(store, 0, dry_run=False)
    assert sorted(runs_of(client, "submitted-tasks", ViewType.ALL)) == ["a2", "b3"]
    assert sorted(runs_of(client, "rms_norm")) == ["new", "old"]
    assert list(runs_of(client, "batch-summaries")) == ["mine"]
    archive = Archive(store)
    kept = [r.record_id for r in archive.batch("b") if archive.source(r.source_sha256)]
    assert kept == ["a2", "b3", "old", "new"]
    assert store.journal.read_bytes() == journal
