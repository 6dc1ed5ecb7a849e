from mlflow import MlflowClient
from mlflow.entities import ViewType
from records import outcome_of, rejected

from farm.host.home import Home
from farm.tracking.ledger import Ledger
from farm.tracking.mlflow.mirror import MlflowMirror
from farm.tracking.prune import prune


def test_a_farm_removes_only_what_it_wrote_from_a_store_that_others_share(
    store, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := store.tracking_uri)
    neighbour, client = Home(tmp_path / "neighbour").create(), MlflowClient(uri, uri)
    Ledger(store).record([rejected("mine", "crash", "x")])
    Ledger(neighbour).record([outcome_of("their champion", 2, won=True), outcome_of("theirs")])
    for home in (store, neighbour):
        MlflowMirror(home).catch_up()
    trashed = client.create_experiment("somebody's", (tmp_path / "files").as_uri())
    client.create_run(trashed, run_name="in the trash")
    client.delete_experiment(trashed)
    (notes := store.sources / "notes.json").touch()

    assert prune(store, 0, dry_run=False)[:2] == (1, 1)
    assert notes.exists()
    experiments = [found.experiment_id for found in client.search_experiments(ViewType.ALL)]
    runs = client.search_runs(experiments, run_view_type=ViewType.ALL)
    assert {run.info.run_name for run in runs} == {"their champion", "theirs", "in the trash"}
    assert len(list(store.root.glob("artifacts/**/record.json"))) == 2
