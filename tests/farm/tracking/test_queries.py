import json

import polars as pl
import pytest
from harness import records_in, run
from records import HOSTILE, outcome_of, rejected

from farm.tracking import index
from farm.tracking.archive import Archive
from farm.tracking.ledger import Ledger
from farm.tracking.lessons import lesson_of


def test_the_champion_is_first_and_each_source_counts_once_by_its_latest_time(store):
    Ledger(store).record(
        [
            outcome_of("deposed", 1.1, won=True),
            outcome_of("champion", 1.3, won=True, champion_id="deposed"),
            outcome_of("lucky", 3, text="same"),
            outcome_of("again", 1.2, text="same"),
            outcome_of("only L2", text="same", l2_pass=True),
            outcome_of("tie", 1.31),
            outcome_of("replay", 9, replay_of="tie"),
            rejected("fraud", "timing_fraud", "x", "L3", l3_speedup_vs_baseline=50),
            outcome_of("other GPU", 5, hardware="H200"),
            outcome_of("other task", 5, target_region="fp8_quant"),
        ]
    )
    board = Archive(store).leaderboard("rms_norm", None, 20)
    assert board.select("rank", "candidate_id").rows() == [
        (1, "champion"), (2, "tie"), (3, "again"), (4, "deposed"), (1, "other GPU"),
    ]  # fmt: skip
    assert board["champion"].to_list() == [True] + [False] * 4
    assert len(Archive(store).leaderboard(None, None, 1)) == 3


def test_failures_with_one_cause_are_one_constraint_and_the_commonest_is_first(store):
    nan = "wrong at {0}x64, on the input family 'own': output 0[{0}, 3] is nan, wanted 0.{0}"
    index_error = "line {0}: y = x[{0}]\nIndexError: index {0} is out of bounds for size 8"
    Ledger(store).record(
        [rejected(f"n{n}", "numerical", nan.format(n)) for n in range(3)]
        + [rejected(f"i{n}", "crash", index_error.format(n)) for n in (10, 20)]
        + [rejected("z", "crash", "line 1: 1 / 0\nZeroDivisionError: division by zero")]
    )
    found = Archive(store).constraints("rms_norm")
    assert found.select("count", "candidate_id").rows() == [(3, "n2"), (2, "i20"), (1, "z")]
    assert "outputs were NaN" in found["lesson"][0]
    assert found["lesson"][1].endswith("IndexError: index N is out of bounds for size N")
    assert found["example"][0] == nan.format(2)


@pytest.mark.parametrize(
    ("error_class", "cause", "lesson"),
    [
        (
            "numerical",
            "It was never written: check the grid",
            "Write every output element, and set",
        ),
        ("numerical", "It comes from a read outside the bounds of an input", "Mask every load"),
        ("numerical", "The NaN is computed: by an overflow", "Keep intermediates finite"),
        ("numerical", "the task's check_outputs refuses it", "Satisfy the task's own"),
        ("mutation", "a call at 8x8 overwrote an earlier call's output", "Return a new tensor"),
    ],
)
def test_a_lesson_goes_by_the_cause_that_the_feedback_names(error_class, cause, lesson):
    feedback = f"on the input family 'times 30': output 0[0, 3] is nan, wanted 1\n{cause}"
    assert lesson_of(rejected("a", error_class, feedback).record).startswith(lesson)


def test_fast_p_counts_tasks_alike_and_leaves_out_what_the_farm_did_not_judge(store):
    Ledger(store).record(
        [
            outcome_of("a", 2.5),
            outcome_of("b", 0.8),
            rejected("c", "numerical", "x"),
            rejected("d", "syntax", "x", "L0"),
            outcome_of("e", verdict="error"),
            outcome_of("f", 1.2, target_region="other"),
        ]
    )
    totals = Archive(store).funnel(None, None)
    shares = {share.p: (share.mean, share.best) for share in totals.fast_p}
    assert (shares[0], shares[1], shares[2]) == ((0.75, 1), (0.625, 1), (0.125, 0.5))
    assert [(gate.passed, gate.rejected) for gate in totals.levels[:3]] == [
        (4, {"syntax": 1}), (4, {}), (3, {"numerical": 1}),
    ]  # fmt: skip
    Ledger(store).record([outcome_of("untimed", l2_pass=True, verdict="incomplete")])
    assert [share.p for share in Archive(store).funnel(None, None).fast_p] == [0]


def test_the_index_is_only_a_cache_of_the_journal(store, monkeypatch):
    monkeypatch.setattr(index, "MIN_PART_BYTES", 3000)
    monkeypatch.setattr(index, "MAX_PART_BYTES", 5000)
    names = [f"r{number}" for number in range(40)]

    def listed():
        return [record.record_id for record in Archive(store).batch("b")]

    for start in range(0, 40, 10):
        Ledger(store).record([outcome_of(name) for name in names[start : start + 10]])
        with store.journal.open("a") as file:
            file.write(["\n", '{"torn": ', "[1]\n", "\0\0\0\n"][start // 10])
        assert listed() == names[: start + 10]
    assert len(list(store.index.glob("*.parquet"))) > 3
    store.journal.write_text("".join(store.journal.read_text().splitlines(keepends=True)[1:]))
    assert listed() == names[1:]


@pytest.mark.parametrize(
    "command", [["leaderboard"], ["constraints", "rms_norm"], ["show", "bad"], ["results", "b"]]
)
def test_a_candidates_words_stay_text_in_tables_and_in_json(store, command):
    Ledger(store).record(
        [
            outcome_of("good", 2, candidate_id=f"[red]{HOSTILE}"),
            rejected("bad", "crash", f"ValueError: [red]{HOSTILE}\x9b", tags=[HOSTILE]),
        ]
    )
    table, data = (run("farm", *command, *json, home=store.root) for json in ([], ["--json"]))
    assert "[red]<img src=x" in table.stdout, table.stderr
    assert not {"\x1b", "\0", "\x9b"} & set(table.stdout + data.stdout)
    assert "\\u001b[2J" in json.dumps(records_in(data.stdout))


def test_an_export_has_a_row_for_each_record(store, tmp_path):
    Ledger(store).record([outcome_of("a", 2, tags={"step": [7]}), rejected("b", "stale", "x")])
    assert run("farm", "export", tmp_path / "all.parquet", home=store.root).returncode == 0
    table = pl.read_parquet(tmp_path / "all.parquet")
    assert table.select("record_id", "l3_speedup_vs_baseline").rows() == [("a", 2), ("b", None)]
    assert json.loads(table["tags"][0]) == {"step": [7]}
    assert table["timestamp"].null_count() == 0


def test_a_home_that_has_never_been_used_is_empty_and_is_not_created(tmp_path):
    assert "no candidate has passed" in run("farm", "leaderboard", home=tmp_path / "new").stdout
    assert "0 submitted" in run("farm", "funnel", home=tmp_path / "new").stdout
    assert "no record of a candidate" in run("farm", "show", "x", home=tmp_path / "new").stderr
    assert not (tmp_path / "new").exists()
