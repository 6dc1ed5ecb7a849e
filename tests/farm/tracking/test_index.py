"""The index is a cache: whatever state it is in, a query gives what the journal holds."""

import json
import os
import subprocess

import pytest
from harness import records_in, run
from records import outcome_of

from farm.tracking import index
from farm.tracking.archive import Archive
from farm.tracking.ledger import Ledger

NAMES = [f"r{number}" for number in range(30)]


@pytest.fixture
def parts(store, monkeypatch):
    monkeypatch.setattr(index, "MIN_PART_BYTES", 3000)
    monkeypatch.setattr(index, "MAX_PART_BYTES", 5000)
    Ledger(store).record([outcome_of(name, 2) for name in NAMES])
    index.scan(store)
    return sorted(store.index.glob("*.parquet"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda part: part.write_bytes(b""),
        lambda part: part.write_bytes(b"PAR1" + bytes(400) + part.read_bytes()[404:]),
        lambda part: part.unlink(),
        lambda part: part.rename(part.with_name("stray.parquet")),
    ],
    ids=["emptied", "overwritten", "deleted", "renamed"],
)
def test_a_damaged_part_is_built_again(store, parts, damage):
    damage(parts[1])
    Ledger(store)
    assert Archive(store).table(None, None)["record_id"].to_list() == NAMES
    assert sorted(store.index.glob("*.parquet")) == parts


def test_a_scan_can_start_at_any_record(store, parts):
    offsets = index.scan(store).collect()["offset"]
    for number in range(len(NAMES)):
        assert index.scan(store, offsets[number]).collect()["record_id"].to_list() == NAMES[number:]


@pytest.mark.parametrize("state", ["sound", "damaged", "missing"])
def test_a_read_only_home_can_be_queried(store, parts, state):
    if state == "damaged":
        parts[1].write_bytes(b"")
    elif state == "missing":
        store.index.rename(store.root / "elsewhere")
    subprocess.run(["chmod", "-R", "a-w", store.root], check=True)
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    assert run(*as_a_user, "touch", store.root / "new", home=store.root).returncode == 1
    done = run(*as_a_user, "farm", "leaderboard", "--top=99", "--json", home=store.root)
    assert [row["record_id"] for row in records_in(done.stdout)] == NAMES, done.stderr


def test_labels_are_exported_as_the_json_that_they_were(store):
    labels = [{"path": "C:\\new", 'a"b': ["\t", "\0", "é\n", 1.5, None]}, ["\\"], {"plain": True}]
    Ledger(store).record(
        [outcome_of(f"r{n}", tags=label, state_vector=label) for n, label in enumerate(labels)]
        + [outcome_of("none", feedback="a\nb")]
    )
    table = Archive(store).table(None, None)
    for column in table.select("tags", "state_vector"):
        assert [text and json.loads(text) for text in column] == [*labels, None]
