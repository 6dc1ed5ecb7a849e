import json
import resource
import signal

import pytest
from records import outcome_of, rejected

from farm.submit.request import SerializedRequest
from farm.tracking.archive import Archive
from farm.tracking.champions import champion_key
from farm.tracking.journal import Journal
from farm.tracking.ledger import Ledger


def ids(store):
    return [record.record_id for record in Archive(store).batch("b")]


def arrival(name):
    return SerializedRequest(name, "b", "{}", "{}"), "rms_norm"


def test_accepted_work_is_pending_across_restarts_until_it_has_its_one_record(store):
    assert Ledger(store).accept([arrival("a"), arrival("b"), arrival("a")]) == [0, 0, 0]
    [first, twin] = Ledger(store).record([outcome_of("a", 1.5), outcome_of("a", 9)])
    ledger = Ledger(store)
    assert [order.id for order in ledger.inbox.pending()] == ["b"]
    assert ledger.accept([arrival("a")]) == ledger.record([outcome_of("a", 7)]) == [first] == [twin]
    assert ids(store) == ["a"]


def test_a_record_written_just_before_a_crash_is_not_run_again(store):
    Ledger(store).accept([arrival("a")])
    Journal(store).append([outcome_of("a").record])
    assert Ledger(store).inbox.pending() == []


def test_a_torn_last_line_costs_no_other_record(store):
    Ledger(store).record([outcome_of("first")])
    with store.journal.open("a") as file:
        file.write('{"schema_version":1,"record_id":"to')
    assert ids(store) == ["first"]
    Ledger(store).record([outcome_of("second")])
    assert ids(store) == ["first", "second"]


def test_a_write_that_runs_out_of_room_leaves_whole_lines_and_doubles_none(store):
    ledger, outcomes = Ledger(store), [outcome_of(name, feedback="x" * 400_000) for name in "abc"]
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            ledger.record(outcomes)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    Ledger(store).record(outcomes)
    lines = store.journal.read_text().splitlines()
    assert [json.loads(line)["record_id"] for line in lines] == ["a", "b", "c"]


def test_a_journal_that_was_moved_away_starts_afresh(store):
    Ledger(store).record([outcome_of("a"), outcome_of("b")])
    store.journal.unlink()
    Ledger(store).record([outcome_of("b"), outcome_of("c")])
    assert ids(store) == ["b", "c"]


def test_of_two_winners_that_finish_together_the_second_is_measured_again(store):
    one, other = Ledger(store).record([outcome_of(name, 2, won=True) for name in "ab"])
    assert (one.verdict, other) == ("promoted", None)
    assert ids(store) == ["a"]


def test_the_latest_promotion_holds_each_title_across_a_restart(store):
    _, new, elsewhere = Ledger(store).record(
        [
            outcome_of("old", won=True),
            outcome_of("new", won=True, champion_id="old"),
            outcome_of("elsewhere", won=True, hardware="H200"),
        ]
    )
    champions = Ledger(store).champions
    assert champions.current(champion_key(new)).source.text == "# new\n"
    assert champions.current(champion_key(elsewhere)).record_id == "elsewhere"


def test_a_rollback_restores_the_former_champion_and_then_the_baseline(store):
    ledger = Ledger(store)
    old, _ = ledger.record(
        [outcome_of("old", 1.1, won=True), outcome_of("new", 2, won=True, champion_id="old")]
    )
    journal = store.journal.read_bytes()
    for _ in range(2):
        ledger.roll_back("new")
    for champions in (ledger.champions, Ledger(store).champions):
        assert champions.current(champion_key(old)).record_id == "old"
    assert ledger.record([outcome_of("late", 3, won=True, champion_id="new")]) == [None]
    board = Archive(store).leaderboard("rms_norm", None, 5)
    assert board.select("record_id", "champion").rows() == [("old", True)]
    ledger.roll_back("old")
    assert ledger.champions.current(champion_key(old)) is None
    assert store.journal.read_bytes() == journal


def test_a_submission_is_told_how_many_constraints_its_task_has(store):
    ledger = Ledger(store)
    ledger.record([rejected("a", "stale", "1"), rejected("b", "stale", "2")])
    ledger.record([rejected("c", "mutation", "3"), rejected("d", "memory", "4", target_region="x")])
    assert ledger.accept([arrival("e")]) == Ledger(store).accept([arrival("e")]) == [2]
    assert len(Archive(store).constraints("rms_norm")) == 2
