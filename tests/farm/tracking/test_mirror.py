"""The mirror puts each record into MLflow once, whatever happens to the journal."""

import errno
import shutil
from contextlib import closing
from sqlite3 import connect

import pytest
from mlflow import MlflowClient
from records import outcome_of, rejected

from farm.host.home import Home
from farm.schema.proofs import ProofResult
from farm.sources.source import Source
from farm.tracking import index
from farm.tracking.ledger import Ledger
from farm.tracking.mlflow.mirror import MlflowMirror
from farm.tracking.mlflow.ownership import Ownership


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    """Making MLflow's tables takes seconds."""
    home = Home(tmp_path_factory.mktemp("empty"))
    MlflowClient(home.tracking_uri).search_experiments()
    return home.root / "mlflow.db"


@pytest.fixture(autouse=True)
def client(store, empty_database):
    shutil.copy(empty_database, store.root)
    return MlflowClient(store.tracking_uri)


def mirrored(home, *outcomes):
    Ledger(home).record(list(outcomes))
    MlflowMirror(home).catch_up()
    client = MlflowClient(home.tracking_uri)
    runs = client.search_runs([found.experiment_id for found in client.search_experiments()])
    return sorted(runs, key=lambda run: run.info.run_name)


def names(runs):
    return [run.info.run_name for run in runs]


def test_a_proof_is_a_tag(store):
    [run] = mirrored(store, outcome_of("a", proof=ProofResult(status="proved", covers=["1x64"])))
    assert (run.data.tags["proof"], run.data.tags["proof.covers"]) == ("proved", "1x64")


def test_tags_with_like_names_are_all_kept(store):
    keys = ["a.b", "a b", "a_b", "a+b", "a/b", "a//b", "", "x" * 300, "x" * 301]
    [run] = mirrored(store, outcome_of("a", tags={key: n for n, key in enumerate(keys)}))
    own = {name: int(value) for name, value in run.data.tags.items() if name.startswith("tag.")}
    assert sorted(own.values()) == list(range(len(keys)))
    assert (own["tag.a.b"], own["tag.a b"], own["tag.a_b"]) == (0, 1, 2)


def test_a_replaced_journal_is_mirrored_from_its_start_and_nothing_is_doubled(store):
    mirror, kept = MlflowMirror(store), outcome_of("b")
    for first, last in ("ac", "de"):
        store.journal.unlink(missing_ok=True)
        Ledger(store).record([outcome_of(first), kept, outcome_of(last)])
        mirror.catch_up()
    assert names(mirrored(store)) == list("abcde")


def test_an_emptied_store_is_filled_again(store, empty_database):
    mirrored(store, outcome_of("a"))
    with closing(connect(empty_database)) as empty, closing(connect(store.mlflow_db)) as used:
        empty.backup(used)
    assert names(mirrored(store)) == ["a"]


def test_a_cursor_that_names_no_record_still_holds_and_a_damaged_one_doubles_nothing(store, client):
    pruned, _ = mirrored(store, outcome_of("a"), outcome_of("b"))
    client.delete_run(pruned.info.run_id)
    [cursor] = store.root.glob("*.offset")
    cursor.write_text(str(store.journal.read_text().index("\n") + 2))
    assert names(mirrored(store, outcome_of("c"))) == ["b", "c"]
    client.restore_run(pruned.info.run_id)
    cursor.write_bytes(b"\xff\0")
    assert names(mirrored(store, outcome_of("d"))) == list("abcd")


def test_what_mlflow_cannot_take_holds_up_nothing_else(store, caplog):
    source = Source(text="", files={f"{'long/' * 60}kernel.cu": "//"})
    long_name = outcome_of("b", source_sha256=source.sha256)._replace(sources=[source])
    runs = mirrored(
        store,
        outcome_of("a", target_region=" "),
        long_name,
        outcome_of("c", rl=True, batch_id="it's"),
        outcome_of("d"),
    )
    assert names(runs) == ["a", "b", "d"]
    assert "RUNNING" not in {run.info.status for run in runs}
    assert "the summary of batch it's is left out" in caplog.text


def test_a_full_disk_skips_nothing(store, client, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(MlflowClient, "log_artifacts", full)
        mirrored(store, outcome_of("a"))
    [run] = mirrored(store)
    assert "record.json" in [file.path for file in client.list_artifacts(run.info.run_id)]


def test_farms_that_share_a_store_know_their_own_runs(store, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.tracking_uri)
    other = Home(tmp_path / "other").create()
    ours = mirrored(store, outcome_of("same", 2, rl=True))
    both = mirrored(other, outcome_of("same", 2, rl=True))
    ownership = Ownership(index.scan(store))
    assert names(both) == ["b", "b", "same", "same"]
    assert [r.info.run_id for r in both if ownership.wrote(r)] == [r.info.run_id for r in ours]


def test_a_run_gives_its_verdict_in_its_status_and_description(store):
    runs = mirrored(
        store,
        outcome_of("a", 2),
        rejected("b", "no_kernel", "[]" * 1000),
        outcome_of("c", verdict="incomplete", l2_pass=True),
        outcome_of("d", verdict="incomplete", l1_pass=True),
        outcome_of("e", verdict="error"),
    )
    said = [
        (r.info.status, r.data.tags["mlflow.note.content"].partition(" [Open")[0]) for r in runs
    ]
    assert said == [
        ("FINISHED", "**Passed.** Speedup over the baseline at L3: 2.000 (95% CI 1.960 to 2.040)."),
        ("FAILED", "**Rejected at L2: no_kernel.**"),
        ("FINISHED", "**Incomplete.** Its outputs are right. It was not timed."),
        ("KILLED", "**Incomplete.**"),
        ("KILLED", "**Error.**"),
    ]
    metrics = runs[0].data.metrics
    assert (metrics["l3_speedup_ci_lower"], metrics["l3_speedup_ci_upper"]) == (1.96, 2.04)
    assert runs[2].data.tags["standing"] == "- right, not timed"


def test_set_ups_with_long_names_have_models_of_their_own(store, client):
    labels = [f"{'long' * 20}-11111111-{digit * 8}" for digit in "23"]
    mirrored(store, *(outcome_of(label[-1], 2, won=True, serving=label) for label in labels))
    versions = client.search_model_versions()
    assert sorted((v.name[-1], v.tags["kernel"]) for v in versions) == [("2", "2"), ("3", "3")]


def test_the_store_stays_inside_a_home_with_an_odd_name(tmp_path, empty_database):
    home = Home(tmp_path / "odd" / "a%20b?c#d").create()
    shutil.copy(empty_database, home.root)
    [run] = mirrored(home, outcome_of("a"))
    assert list(home.root.parent.iterdir()) == [home.root]
    assert (home.root / f"artifacts/{run.info.run_id}/artifacts/record.json").exists()
