"""What version 0.1.0 stored opens whole."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from harness import records_in, run
from mlflow import MlflowClient
from records import every_level, outcome_of

from farm.host.home import Home
from farm.schema.config import Options
from farm.tracking.archive import Archive
from farm.tracking.ledger import Ledger
from farm.tracking.mlflow.mirror import MlflowMirror
from farm.verification.provenance import new_record

HERE = Path(__file__).parent
MADE_AT = "/tmp/farm-0.1.0/home"


@pytest.fixture
def stored(tmp_path):
    """As if it had been made here: MLflow's store and its cursor's name depend on the folder."""
    shutil.unpack_archive(HERE / "home.tar.xz", tmp_path, filter="data")
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as store, store:
        for table, column in [("experiments", "artifact_location"), ("runs", "artifact_uri")]:
            moved = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
            store.execute(moved, [MADE_AT, str(tmp_path)])
    digest = hashlib.sha256(Home(tmp_path).tracking_uri.encode()).hexdigest()[:12]
    next(tmp_path.glob("mlflow-*.offset")).rename(tmp_path / f"mlflow-{digest}.offset")
    return Home(tmp_path)


def holds(new, old):
    """Whether all of `old` is in `new`, which may have more fields."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("leaderboard", "leaderboard"),
        ("champion rms_norm", "champions"),
        ("constraints softmax", "constraints"),
    ],
)
def test_queries_give_what_they_gave(stored, command, printed):
    done = run("farm", *command.split(), "--json", home=stored.root)
    assert holds(records_in(done.stdout), records_in((HERE / f"{printed}.jsonl").read_text()))


def test_every_record_and_source_is_whole(stored):
    archive, lines = Archive(stored), records_in(stored.journal.read_text())
    assert len(lines) == 7
    for line in lines:
        assert holds(json.loads(archive.latest(line["record_id"]).model_dump_json()), line)
        for sha256 in filter(None, [line["source_sha256"], line["task_sha256"]]):
            assert archive.source(sha256).sha256 == sha256


def test_accepted_work_can_still_be_judged(stored):
    pending = Ledger(stored).inbox.pending()
    records = [
        new_record(p.read_request(), Options.model_validate_json(p.options)) for p in pending
    ]
    assert [(record.target_region, record.dsl) for record in records] == [
        ("rms_norm", "triton"),
        ("softmax", "triton"),
    ]


def test_its_champion_can_be_beaten_and_mlflow_goes_on_from_where_it_was(stored):
    client = MlflowClient(stored.tracking_uri, stored.tracking_uri)
    before = {found.info.run_id for found in client.search_runs(["1", "2"])}
    winner = outcome_of("new", 2, won=True, champion_id="second", **every_level(2))
    assert Ledger(stored).record([winner])[0].promoted
    MlflowMirror(stored).catch_up()
    after = {found.info.run_id for found in client.search_runs(["1", "2"])}
    champion = client.get_model_version_by_alias("rms_norm.H100-80GB", "champion")
    assert (len(before), after, int(champion.version)) == (5, before | {champion.run_id}, 4)
