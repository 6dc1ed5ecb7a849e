import pytest
from farm.tracking.mlflow_mirror import MlflowMirror
from mlflow import MlflowClient

from farm import Record
from farm.home import Home
from farm.source import Source
from farm.tracking.champions import Champions, title_of
from farm.tracking.journal import Journal


@pytest.fixture
def store(tmp_path):
    return Home(tmp_path / "my farm").create()


def add(journal, name, **fields):
    source = Source(text=f"# {name}\n")
    values = {"target_region": "rms_norm", "task_is_named": True, "hardware": "H100 80GB"} | fields
    record = Record(
        record_id=name, candidate_id=name, batch_id="b", source_sha256=source.sha256, **values
    )
    journal.append(record, [source])
    return record


def test_a_torn_last_line_costs_no_other_record(store):
    journal = Journal(store)
    add(journal, "first")
    with store.journal.open("a") as file:
        file.write('{"schema_version":1,"record_id":"to')
    add(journal, "second")
    assert [record.record_id for record in journal.batch("b")] == ["first", "second"]


def test_the_latest_promotion_holds_each_title_across_a_restart(store):
    journal = Journal(store)
    add(journal, "old", promoted=True)
    new = add(journal, "new", promoted=True, champion_id="old")
    elsewhere = add(journal, "elsewhere", promoted=True, hardware="H200")
    late = add(journal, "late", champion_id="old", tags={"promoted": True})
    champions = Champions(Journal(store))
    assert champions.current(title_of(new)).source.text == "# new\n"
    assert champions.current(title_of(elsewhere)).record_id == "elsewhere"
    assert not champions.was_measured_against_current(late)


def test_mlflow_gets_each_record_and_champion_once_even_if_it_is_sent_twice(store):
    journal = Journal(store)
    add(journal, "slow", verdict="rejected", feedback="x" * 9000, tags={"a key/with:marks": 1})
    add(journal, "fast", promoted=True, l3_time_us=2.5)
    MlflowMirror(store, journal).catch_up()
    next(store.root.glob("*.offset")).unlink()
    MlflowMirror(store, journal).catch_up()

    client = MlflowClient(store.tracking_uri, store.tracking_uri)
    runs = client.search_runs([client.get_experiment_by_name("rms_norm").experiment_id])
    assert sorted(run.info.run_name for run in runs) == ["fast", "slow"]
    champion = client.get_model_version_by_alias("rms_norm.H100-80GB", "champion")
    assert int(champion.version) == 1
    assert client.get_run(champion.run_id).data.metrics["l3_time_us"] == 2.5
    assert [file.path for file in client.list_artifacts(champion.run_id, "kernel")] == [
        "kernel/candidate.py"
    ]


def test_a_deleted_experiment_does_not_stop_the_mirror(store):
    journal, client = Journal(store), MlflowClient(store.tracking_uri)
    experiment = client.create_experiment("rms_norm", str(store.root / "elsewhere"))
    client.delete_experiment(experiment)
    add(journal, "later")
    MlflowMirror(store, journal).catch_up()
    assert [run.info.run_name for run in client.search_runs([experiment])] == ["later"]
