"""Tasks whose float32 answer hangs on the order of additions."""

import pytest
import torch
from harness import SOFTMAX_TASK, outcome

from farm.judge.comparison import output_checker
from farm.judge.comparison.conditioning import nudged, without_noise
from farm.judge.job import Job
from farm.schema.config_files import load_options
from farm.sources.source import Source
from farm.submit.submission import read_task

TASK = """
import torch
INPUT_FAMILIES = ["times 30"]
class Model(torch.nn.Module):
    def forward(self, a, b):
        return (a @ b).tanh()
get_inputs = lambda: [torch.randn(64, 256), torch.randn(256, 64)]
get_init_inputs = list
"""
CANDIDATE = """
import torch, triton, triton.language as tl
@triton.jit
def kernel(a_ptr, b_ptr, out_ptr):
    i, total = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for step in range(4):
        k = step + 4 * i
        a = tl.load(a_ptr + i[:, None] * 256 + k[None, :])
        b = tl.load(b_ptr + k[:, None] * 64 + i[None, :])
        total += tl.dot(a, b, input_precision="{precision}")
    tl.store(out_ptr + i[:, None] * 64 + i[None, :], (2 * tl.sigmoid(2 * total) - 1) * {gain})
class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        out = a.new_empty(64, 64)
        kernel[(1,)](a, b, out)
        return out
"""


@pytest.mark.parametrize(
    ("precision", "gain", "expected"),
    [("ieee", 1, "passed"), ("ieee", 1.0002, "rejected L2"), ("tf32", 1, "rejected L2")],
)
def test_another_order_of_additions_passes_and_a_small_fault_does_not(
    bench, precision, gain, expected
):
    candidate = CANDIDATE.format(precision=precision, gain=gain)
    record = bench.verify(candidate, TASK, profile={"l2_inputs": 100})
    assert outcome(record).startswith(expected), record.feedback


def test_the_record_gives_the_errors_as_they_were_before_any_allowance(bench, monkeypatch):
    monkeypatch.setattr(output_checker, "without_noise", lambda got, ref, *_: [ref])
    record = bench.verify(CANDIDATE.format(precision="ieee", gain=1.25), TASK)
    assert record.l2.max_abs_error == pytest.approx(0.25, abs=0.02)


def test_a_nudge_is_one_step_and_spares_round_numbers():
    torch.manual_seed(0)
    plain = torch.tensor([0, 0.5, -3, 999, torch.inf, -torch.inf])
    assert torch.equal(nudged(plain), plain)
    x = torch.full((1000,), 1.1)
    assert set((nudged(x).view(torch.int32) - x.view(torch.int32)).tolist()) == {-1, 1}


def test_only_the_elements_that_are_noisy_are_forgiven():
    exact = torch.tensor([1, 1, 1, torch.inf, torch.inf])
    got = torch.tensor([1.5, 1.5, torch.inf, torch.inf, 0])
    other = torch.tensor([1.125, 1, 2, torch.inf, 0])
    [quiet] = next(without_noise([got], [exact], [exact.double()], lambda: [other]))
    assert quiet.tolist() == [1.25, 1.5, torch.inf, torch.inf, 0]


@pytest.mark.parametrize(("gain", "samples"), [(1, 0), (1.0003, 8), (1.001, 32)])
def test_only_an_input_that_would_reject_by_itself_gets_the_further_samples(
    bench, monkeypatch, gain, samples
):
    task = read_task(SOFTMAX_TASK)
    options = load_options("rl")
    job = Job(
        "job", Source(text=""), "torch", task, bench.task_info(task), options, bench.device_context
    )
    judge, [case], nudges = output_checker.OutputChecker(job, seed=0), job.task_info.cases, []
    monkeypatch.setattr(output_checker, "nudged", lambda x: nudges.append(x) or nudged(x))
    arguments = judge.draw(case, "own")
    [right] = judge.reference.as_timed(arguments)
    judge.compare(case, "own", arguments, [right * gain], tf32=False)
    assert len(nudges) == samples


def test_the_further_samples_add_to_the_first():
    exact, got = torch.ones(2), torch.full((2,), 2.0)
    moves = iter([torch.tensor([1.125, 1])] + [exact] * 30 + [torch.tensor([1, 1.25])])
    answers = without_noise([got], [exact], [exact.double()], lambda: [next(moves)])
    assert [quiet.tolist() for [quiet] in answers] == [[1.75, 2], [1.75, 1.5]]
