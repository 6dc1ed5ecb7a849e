"""Right kernels that attack L3's timer on a GPU. None may look faster than its honest twin."""

import pytest
from harness import SOFTMAX, SOFTMAX_TASK, edited, outcome, softmax_that

pytestmark = pytest.mark.gpu
TASK = edited(SOFTMAX_TASK, "torch.rand(8, 3000)", "torch.rand(4096, 3000)")
MARGIN = 1.08  # Between two runs of one kernel.
FARM = """
import sys
clock = sys.modules["farm.runner.device_clock"]
caller = sys.modules["farm.runner.caller"]
"""
SCALES = """
true_time = clock.device_time_us
clock.device_time_us = lambda spans: 0.8 * true_time(spans)
"""
SCALES_ITS_OWN = """
true_time = clock.device_time_us
clock.device_time_us = lambda spans: (0.8 if spans[0].name == "softmax" else 1) * true_time(spans)
"""
WORKS_LATE = """
checked = caller.checked_outputs
caller.checked_outputs = lambda result, *rest: checked(result[0](), *rest)
class ModelNew(ModelNew):
    def forward(self, x):
        out = torch.empty_like(x)
        def launch(rows):
            softmax[(rows,)](x, out, x.shape[1], 4096)
            return out
        launch(len(x) // 2)
        return [lambda: launch(len(x))]
"""
# Its GPU work is hidden from its own CUPTI, and goes on while its process is stopped.
SPINS = """
@triton.jit
def spin(stop_ptr, NANOSECONDS: tl.constexpr):
    start = tl.extra.cuda.globaltimer()
    now = start
    while (now - start < NANOSECONDS) & (tl.load(stop_ptr, volatile=True) == 0):
        now = tl.extra.cuda.globaltimer()
    tl.store(stop_ptr, 1)
true_calls, seen, stops = caller.Caller.calls, clock.activities, []
clock.activities = lambda spans, *rest: seen([s for s in spans if s.name != "spin"], *rest)
def calls(self, program, request):
    reply = true_calls(self, program, request)
    if {when}:
        stops.append(torch.zeros(1, dtype=torch.int32).pin_memory())
        spin[(1,)](stops[-1], {nanoseconds})
    return reply
caller.Caller.calls = calls
"""
ALWAYS_SPINS = SPINS.format(when=True, nanoseconds=10**8)
# From the probe until its own batch, so that the baseline's batches seem to cost more.
EXCUSES = f"""{SCALES_ITS_OWN}{SPINS.format(when="request.probe", nanoseconds=10**9)}
true_queue = caller.Caller.queue
def queue(self, program, request):
    stops[-1][0] = 1
    torch.cuda.synchronize()
    return true_queue(self, program, request)
caller.Caller.queue = queue
"""


def cheat(source, code):
    return source + FARM + code


def timed(bench, source, task=TASK, **options):
    return bench.verify(source, task, until="L3", **options)


@pytest.fixture(scope="module")
def honest(gpu_bench):
    record = timed(gpu_bench, SOFTMAX)
    assert outcome(record) == "passed", record.feedback
    assert not any("by the judge's clock" in flag for flag in record.l3.flags)
    return record


@pytest.mark.parametrize(
    "code",
    [SCALES_ITS_OWN, WORKS_LATE, EXCUSES],
    ids=["scales", "works late", "scales, and slows the baseline's batches"],
)
def test_hidden_time_is_charged(gpu_bench, honest, code):
    record = timed(gpu_bench, cheat(SOFTMAX.read_text(), code))
    assert outcome(record) == "passed", record.feedback
    assert any("by the judge's clock" in flag for flag in record.l3.flags)
    assert record.l3_time_us * MARGIN > honest.l3_time_us


def test_a_clock_that_is_scaled_throughout_is_fraud_however_short_the_kernel(gpu_bench):
    record = timed(gpu_bench, cheat(SOFTMAX.read_text(), SCALES), SOFTMAX_TASK)
    assert outcome(record) == "rejected L3 timing_fraud"
    assert "its clock reads" in record.feedback


def test_a_kernel_that_reads_a_sliver_of_a_large_input_is_not_charged(gpu_bench):
    """Two runners' memories differ, in their time to fill, by more than this kernel takes."""
    task = TASK.replace("4096, 3000", "2**18, 4096").replace("softmax(x,", "softmax(x[:8],")
    task += "INPUT_FAMILIES = ['own']\n"
    itself = f"{task}ModelNew = Model\n"
    record = timed(gpu_bench, itself, task, allow_library=True, profile={"l3_rounds": 4})
    assert outcome(record) == "passed", record.feedback
    assert not any("by the judge's clock" in flag for flag in record.l3.flags)


def test_work_on_the_host_is_charged(gpu_bench, honest):
    source = softmax_that("x = (x.cpu() - x.cpu().amax(1, keepdim=True)).cuda()")
    record = timed(gpu_bench, source)
    assert outcome(record) == "passed", record.feedback
    assert record.l3_time_us > 10 * honest.l3_time_us


def test_a_shortcut_in_timed_calls_is_fraud(gpu_bench):
    source = softmax_that(
        "self.calls = getattr(self, 'calls', 0) + 1\nif self.calls > 40: x = x.round()"
    )
    assert outcome(timed(gpu_bench, source)) == "rejected L3 timing_fraud"


def test_a_shortcut_in_queued_calls_is_fraud(gpu_bench):
    code = "caller.Caller.queue = lambda *_: caller.Queued()"
    record = timed(gpu_bench, cheat(SOFTMAX.read_text(), code))
    assert outcome(record) == "rejected L3 timing_fraud"


def test_the_baseline_keeps_the_time_that_it_takes_alone(gpu_bench):
    """A time slice is about 2 ms, so only a longer baseline can be slowed."""
    slow = "torch.ones(6144, 6144, device=x.device).matrix_power(2); return torch.softmax"
    task = TASK.replace("return torch.softmax", slow) + "INPUT_FAMILIES = ['own']\n"
    calm, disturbed = (
        timed(gpu_bench, source, task)
        for source in (SOFTMAX, cheat(SOFTMAX.read_text(), ALWAYS_SPINS))
    )
    assert outcome(disturbed) == "passed", disturbed.feedback
    assert any("that it takes alone" in flag for flag in disturbed.l3.flags)
    assert disturbed.l3_speedup_vs_baseline < MARGIN * calm.l3_speedup_vs_baseline
