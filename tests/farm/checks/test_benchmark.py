import math
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from harness import EXAMPLES, SOFTMAX, SOFTMAX_TASK, edited, outcome

from farm.checks.benchmark.nsight import NoProfile, parse_report
from farm.checks.benchmark.outside_clock import OutsideClock, least_repeated
from farm.checks.benchmark.timing_round import TimingRound, is_quick
from farm.checks.benchmark.timings import Samples
from farm.judge.call_batch import BatchTime
from farm.runner.device_clock import Span, activities, device_time_us
from farm.runner.protocol import Activity, Called
from farm.sandbox.confined import Budget
from farm.schema.config_files import load_options

WRAPPER = (
    SOFTMAX_TASK.read_text()
    + """
import time
class ModelNew(Model):
    calls = 0
    def forward(self, x):
        self.calls += 1
        {}
        return super().forward(x)
"""
)


def timed(bench, statement, **options):
    return bench.verify(
        WRAPPER.format(statement), SOFTMAX_TASK, until="L3", allow_library=True, **options
    )


def test_slowness_is_a_regression_only_where_candidates_compete(bench):
    rewarded = timed(bench, "time.sleep(0.01)")
    assert (rewarded.verdict, rewarded.l3.shapes[0].calls) == ("passed", 64)
    assert rewarded.l3_speedup_vs_baseline < 1
    assert rewarded.l3_speedup_vs_champion is None
    competing = timed(bench, "time.sleep(0.01)", profile={"competitive": True, "ncu": True})
    assert outcome(competing) == "rejected L3 regression"
    assert competing.l3_speedup_vs_champion < 1
    assert (competing.l3_occupancy, competing.l3.ncu_missing) == (None, "ncu profiles GPUs only")


IN_ROUNDS = """
import os, time, torch
class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(64)
        self.round = sum(name.startswith("round-") for name in os.listdir())
        if not torch.cuda.is_available():  # As L1's stand-in says it is.
            open(f"round-{{self.round}}", "w").close()  # Its folder outlives a runner.
    def forward(self, x):
        {}
        return self.norm(x)
"""
NORM_TASK = """
import time, torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(64)
    def forward(self, x):
        time.sleep(0.004)
        return self.norm(x)
get_inputs, get_init_inputs = lambda: [torch.randn(4, 64)], list
INPUT_FAMILIES = ["own"]
"""


def in_rounds(bench, statement, **profile):
    options = {"until": "L3", "allow_library": True, "profile": {"l3_rounds": 3, **profile}}
    return bench.verify(IN_ROUNDS.format(statement), NORM_TASK, **options)


def test_a_speed_that_one_process_happens_to_have_is_neither_a_win_nor_a_loss(bench):
    record = in_rounds(bench, "time.sleep([0.001, 0.016, 0.004][self.round % 3])", competitive=True)
    assert (outcome(record), record.l3.wins) == ("passed", False), record.feedback
    assert (record.l3.rounds, record.l3.shapes[0].calls) == (3, 3 * 64)
    assert record.l3.speedup_vs_champion.lower < 0.5 < 2 < record.l3.speedup_vs_champion.upper


def test_the_outputs_of_every_round_are_checked(bench):
    record = in_rounds(bench, "if self.round > 1: return x + 0")
    assert outcome(record) == "rejected L3 timing_fraud", record.feedback


def test_a_hopeless_kernel_gets_one_round(bench):
    record = in_rounds(bench, "time.sleep(0.03)", competitive=True)
    assert (outcome(record), record.l3.rounds) == ("rejected L3 regression", 1)


def test_no_round_is_begun_that_might_not_fit_the_budget(bench, monkeypatch):
    monkeypatch.setattr("farm.checks.benchmark.check.HOPELESS", 0)
    record = in_rounds(bench, "time.sleep(0.12)", budgets_s={"L3": 3})  # 9 calls in a round.
    assert (outcome(record), record.l3.rounds) == ("passed", 1), record.feedback


def test_a_shortcut_taken_only_while_timed_is_fraud(bench):
    assert outcome(timed(bench, "if self.calls > 60: return x * 0")) == "rejected L3 timing_fraud"


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("pass", "passed"),
        ("if self.calls == 60: return x * 0", "rejected L3 timing_fraud"),
        (
            "if self.calls == 60: y = x.softmax(1); y[3, 7] *= 1.001; return y",
            "rejected L3 timing_fraud",
        ),
        ("if self.calls == 60: return x.copy_(x.softmax(1))", "rejected L3 mutation"),
    ],
)
def test_each_of_the_calls_in_one_request_is_checked(bench, monkeypatch, statement, expected):
    monkeypatch.setattr(TimingRound, "_together", lambda *_: 8)  # As on a GPU.
    record = timed(bench, statement)
    assert outcome(record) == expected, record.feedback
    assert expected != "passed" or record.l3.shapes[0].calls == 64


def test_outputs_that_wait_for_a_slow_reference_are_still_checked(bench, monkeypatch):
    monkeypatch.setattr("farm.judge.session.LONG_STEP_S", 0)
    assert outcome(timed(bench, "if self.calls == 60: return x * 0")) == "rejected L3 timing_fraud"


def test_no_timed_call_has_the_inputs_of_an_earlier_one(bench, monkeypatch):
    monkeypatch.setattr(TimingRound, "_together", lambda *_: 8)
    seen = "seen = vars(self).setdefault('seen', []); seen.append(x.flatten()[:8].tolist())"
    record = timed(bench, f"{seen}; assert self.calls < 40 or seen.count(seen[-1]) == 1")
    assert (outcome(record), record.l3.shapes[0].calls) == ("passed", 64), record.feedback


RUNNER = "__import__('sys').modules['farm.runner.caller']"


@pytest.mark.parametrize(
    "statement",
    [
        "clock = time.perf_counter_ns; first = vars(self).setdefault('at', clock() + 10**6); "
        f"{RUNNER}.perf_counter_ns = lambda: first + (clock() - first) // 100; time.sleep(0.03)",
        f"r = {RUNNER}; r.checked_outputs = lambda out, *_: time.sleep(0.03) or [out]",
    ],
    ids=["slows the clock", "works after the clock has stopped"],
)
def test_time_hidden_from_the_runners_clock_is_found_by_the_judges(bench, statement):
    assert timed(bench, statement).l3_time_us > 15_000


def test_a_candidate_is_stopped_while_its_rivals_are_timed(bench):
    """Its thread would see the baseline's slow calls as ticks, and not as one long gap."""
    slow = "        __import__('time').sleep(0.02)\n        return torch.softmax"
    task = edited(SOFTMAX_TASK, "        return torch.softmax", slow) + "INPUT_FAMILIES = ['own']\n"
    watcher = (
        "import threading, time, torch\n"
        "ticks, seen = [], [0]\n"
        "def tick():\n"
        "    while True: ticks.append(time.sleep(0.001))\n"
        "threading.Thread(target=tick, daemon=True).start()\n"
        "class ModelNew(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        seen.append(len(ticks))\n"
        "        assert len(seen) < 80 or torch.tensor(seen).diff().median() < 10, 'it ran'\n"
        "        return x.softmax(1)\n"
    )
    record = bench.verify(watcher, task, until="L3", allow_library=True)
    assert outcome(record) == "passed", record.feedback


def test_the_interpreter_is_never_timed(bench):
    record = bench.verify(SOFTMAX, SOFTMAX_TASK, until="L3")
    assert (record.verdict, record.l2_pass, record.l3_pass) == ("incomplete", True, None)
    assert record.l3_time_us is None


def test_device_time_counts_overlap_once_and_no_launch_gaps():
    assert (
        device_time_us([Span("a", 0, 4000), Span("b", 3000, 6000), Span("c", 50_000, 51_000)]) == 7
    )


def test_device_time_counts_the_hosts_turn_once_data_has_gone_there():
    spans = [Span("memcpy", 0, 1000, to_host=True), Span("memcpy", 50_000, 51_000)]
    assert device_time_us(spans) == 51


def spans_on(streams):
    """One after another, each a microsecond long. The farm's stream is 0."""
    return [Span("k", 2000 * n, 2000 * n + 1000, stream=int(s)) for n, s in enumerate(streams)]


@pytest.mark.parametrize(
    ("streams", "times_us", "outside_call"),
    [("0120010", [2, 1], False), ("0100", [1, 0], False), ("1110101", [1, 1], True)],
    ids=["two streams", "a call with no work", "work before the first"],
)
def test_the_farms_stream_parts_the_calls(streams, times_us, outside_call):
    found = activities(spans_on(streams), farms_stream=0, calls=2)
    assert [call.device_us for call in found] == times_us
    assert {call.outside_call for call in found} == {outside_call}


@pytest.mark.parametrize(
    ("batches_us", "least"),
    [([56, 57, 50], 56), ([206, 69, 57, 56, 50], 56), ([500, 400, 300, 200, 100, 50], 100)],
    ids=["undisturbed", "disturbed twice", "never agrees"],
)
def test_a_disturbed_yardstick_does_not_excuse_a_claim(batches_us, least):
    batches = iter(batches_us)
    assert least_repeated(batches.__next__, math.inf, slack=2) == least
    assert list(batches) == [50]


@pytest.mark.parametrize(
    ("own_us", "baselines_us", "hidden_us", "excused_us"),
    [
        ([70, 56], [56] * 4, 0, 0),
        ([66, 66], [56] * 4, 10, 0),
        ([66], [140, 140, 56, 56], 0, 10),
        ([56], [140, 140, 56, 56], 0, 0),
        ([(2076, 2020)], [(2056, 2000)] * 4, 0, 0),
        ([(2056, 1980)] * 2, [(2056, 2000)] * 4, 20, 0),
        ([(2156, 2100)] * 2, [(2056, 2000)] * 4, 68, 0),
        ([(2056, 2000)], [(4056, 4000)] * 2 + [(2056, 2000)] * 2, 0, 0),
        ([(66, 26)] * 2, [(56, 25)] * 4, 10, 0),
    ],
    ids=[
        "honest, and disturbed once",
        "hides time",
        "and slows the baseline",
        "only slows it",
        "its memory is slower to fill",
        "hides time, and its memory is quicker to fill",
        "works during the handover",
        "honest, while the baseline's handover is disturbed",
        "a short handover excuses nothing",
    ],
)
def test_what_the_outside_clock_makes_of_its_readings(
    monkeypatch, own_us, baselines_us, hidden_us, excused_us
):
    def side(readings):
        claims = SimpleNamespace(time_us=10, launches=1)
        given = (BatchTime(*us) if isinstance(us, tuple) else BatchTime(us, 1) for us in readings)
        return MagicMock(claims=claims, pinned=False, unclaimed=MagicMock(side_effect=given))

    def batch(*_):
        return MagicMock(queue=SimpleNamespace(calls=[1, 2]))

    monkeypatch.setattr("farm.checks.benchmark.outside_clock.CallBatch", batch)
    monkeypatch.setattr("farm.checks.benchmark.outside_clock.most_calls", lambda _: 48)
    clock = OutsideClock(MagicMock(), suspect := side(own_us), side(baselines_us), MagicMock())
    clock.run(2, check=MagicMock())
    assert (clock.hidden_us, clock.excused_us()) == (hidden_us, excused_us)
    assert len({call.args[0] for call in suspect.unclaimed.call_args_list}) == len(own_us)


@pytest.mark.parametrize(
    ("held_s", "spread", "enough"),
    [(2, 0.001, True), (0.5, 0.001, False), (2, 0.1, False), (5, 0.1, True)],
)
def test_a_shape_that_is_costly_to_judge_ends_once_it_is_settled(held_s, spread, enough):
    case = SimpleNamespace(shape=SimpleNamespace(label="large"))
    job = SimpleNamespace(device="cuda", champion=None, options=load_options("full"))
    timing_round = TimingRound(MagicMock(job=job), Budget(180), [case])
    samples = {"candidate": Samples([1, 1 + spread] * 4), "baseline": Samples([1] * 8)}
    assert timing_round._has_enough(case, samples, 8, 0.01, held_s) == enough


def test_a_late_charge_is_measured_again_and_only_the_second_stands(bench, monkeypatch):
    timing_rounds = []

    def charge(timing_round, case, samples):
        timing_rounds.append(timing_round)
        timing_round.charged_late = True
        timing_round.flags.append(f"attempt {len(timing_rounds)}")

    monkeypatch.setattr(TimingRound, "undo_interference", charge)
    record = in_rounds(bench, "pass", l3_rounds=1)
    assert (outcome(record), record.l3.rounds, record.l3.flags) == ("passed", 1, ["attempt 2"])


def test_ncu_launches_are_averaged_by_their_time():
    report = """==PROF== Connected
"ID","Kernel Name","gpu__time_duration.sum","sm__warps_active.avg.pct_of_peak_sustained_active"
"","","ns","%"
"0","a","1,000","20"
"1","b","3,000","60"
"""
    profile = parse_report(report, "1x64")
    assert (profile.occupancy, profile.tflops) == (0.5, None)
    with pytest.raises(NoProfile, match="ERR_NVGPUCTRPERM"):
        parse_report("==ERROR== ERR_NVGPUCTRPERM - no permission", "1x64")


@pytest.mark.gpu
def test_a_region_is_timed_at_every_served_shape(gpu_bench):
    options = {"until": "L3", "baseline": "eager", "profile": {"l3_rounds": 2}}
    record = gpu_bench.verify(EXAMPLES / "good/rms_norm.py", **options)
    assert (outcome(record), record.l3.rounds) == ("passed", 2)
    assert [shape.shape for shape in record.l3.shapes] == [f"{t}x4096" for t in (512, 128, 16, 1)]
    assert 0 < record.l3_bw_utilization < 1
    assert record.l2.own_kernel_share == 1


@pytest.mark.parametrize(
    ("device_us", "wait_us", "quick"),
    [(10, 5000, True), (5000, 5000, False), (10, 50_000, False)],
    ids=["it waited for a shared GPU", "its kernel is slow", "its host code is slow"],
)
def test_which_calls_are_quick_enough_to_share_a_request(device_us, wait_us, quick):
    activity = Activity(device_us=device_us, by_kernel_us={}, launches=1, outside_call=False)
    assert is_quick(Called(wait_us=wait_us, activity=activity)) == quick
