"""A FARM_HOME that is private, damaged or read-only."""

import subprocess

import pytest
from harness import SOFTMAX, SOFTMAX_TASK, processes_of, records_in, run
from records import outcome_of, rejected

from farm import FarmError
from farm.host.home import Home
from farm.submit.request import SerializedRequest
from farm.tracking.archive import Archive
from farm.tracking.champions import champion_key
from farm.tracking.ledger import Ledger


def test_what_the_farm_stores_is_private_in_a_new_home_and_an_old_one(tmp_path):
    assert Home(tmp_path / "new").create().root.stat().st_mode & 0o077 == 0
    (old := Home(tmp_path / "old")).sources.mkdir(parents=True)
    old.journal.touch()
    ledger = Ledger(old)  # Its database's log stays open.
    for path in (old.root, *old.root.iterdir()):
        path.chmod(0o755)
    old.create()
    ledger.record([outcome_of("a")])
    assert [path.name for path in old.root.iterdir() if path.stat().st_mode & 0o077] == []
    assert old.root.stat().st_mode & 0o777 == 0o755


def test_a_damaged_line_costs_only_its_own_record(store):
    outcomes = [outcome_of("winner", 2, won=True), rejected("bad", "stale", "x"), outcome_of("c")]
    winner, *_ = Ledger(store).record(outcomes)
    damaged = store.journal.read_text().replace('"schema_version":1', '"schema_version":7', 2)
    store.journal.write_text(damaged)
    done = run("farm", "results", "b", "--json", home=store.root)
    assert [record["record_id"] for record in records_in(done.stdout)] == ["c"]
    assert f"byte 0 of {store.journal} is damaged" in done.stderr
    assert len(Archive(store).constraints("rms_norm")) == 1
    ledger = Ledger(store)
    assert ledger.champions.current(champion_key(winner)).record_id == "winner"
    assert ledger.accept([(SerializedRequest("bad", "b", "{}", "{}"), None)]) == [0]


def test_a_damaged_source_or_list_of_rollbacks_is_named(store):
    [record] = Ledger(store).record([outcome_of("a")])
    for path in (*store.sources.iterdir(), store.rollbacks):
        path.write_bytes(b"\xff{")
    with pytest.raises(FarmError, match=f"{record.source_sha256}.json is damaged"):
        Archive(store).source(record.source_sha256)
    with pytest.raises(FarmError, match=r"rollbacks\.json is damaged"):
        Archive(store).batch("b")


def test_a_damaged_inbox_is_named_and_left_as_it_is(store):
    store.inbox.write_bytes(damage := b"not a database" * 100)
    done = run("farm", "verify", SOFTMAX, "--task", SOFTMAX_TASK, home=store.root)
    assert done.returncode == 2
    assert f"did not start: {store.inbox} is damaged" in done.stderr
    assert (store.inbox.read_bytes(), processes_of(store.root)) == (damage, [])


def test_a_read_only_home_answers_queries_and_refuses_work(store):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this host has no user namespaces, so no read-only mount")
    Ledger(store).record([outcome_of("a", 2)])
    store.owner_lock.touch()

    def farm(*arguments):
        script = 'mount --bind -o ro "$FARM_HOME" "$FARM_HOME" && exec farm "$@"'
        return run(*unshare, "sh", "-c", script, "sh", *arguments, home=store.root)

    assert records_in(farm("results", "b", "--json").stdout)[0]["record_id"] == "a"
    assert "no farm is running" in farm("status").stdout
    refused = farm("verify", SOFTMAX, "--task", SOFTMAX_TASK)
    assert refused.returncode == 2
    assert f"cannot use {store.root} as FARM_HOME" in refused.stderr
    assert "read-only" in refused.stderr
