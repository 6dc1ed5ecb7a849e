"""Gradients are held to the rule that outputs are."""

import pytest
from harness import EXAMPLES, outcome
from programs import task

WEIGHT = "self.weight = torch.nn.Parameter(torch.randn(256))"
TASK = task("x.sin() * self.weight", init=WEIGHT)
TRAINED = task("x.sin() * self.weight", "torch.randn(8, 256, requires_grad=True)", WEIGHT)
HONEST = f"""
import torch, triton, triton.language as tl

@triton.jit
def forward(x_ptr, w_ptr, y_ptr):
    columns = tl.arange(0, 256)
    i = tl.program_id(0) * 256 + columns
    tl.store(y_ptr + i, tl.sin(tl.load(x_ptr + i)) * tl.load(w_ptr + columns))

@triton.jit
def backward(x_ptr, w_ptr, dy_ptr, dw_ptr):
    columns = tl.arange(0, 256)
    i = tl.program_id(0) * 256 + columns
    x, dy = tl.load(x_ptr + i), tl.load(dy_ptr + i)
    tl.store(dw_ptr + i, dy * tl.sin(x))
    tl.store(dy_ptr + i, dy * tl.cos(x) * tl.load(w_ptr + columns))

class Op(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        forward[(8,)](x, weight, y := torch.empty_like(x))
        return y

    @staticmethod
    def backward(context, dy):
        assert dy.is_cuda
        backward[(8,)](*context.saved_tensors, dy, terms := torch.empty(8, 256, device="cuda"))
        return dy, terms.sum(0)

class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        {WEIGHT}

    def forward(self, x):
        return Op.apply(x, self.weight)
"""
FORGETS_THE_WEIGHT = HONEST.replace("tl.cos(x) * tl.load(w_ptr + columns)", "tl.cos(x)")
FAULTS = {
    "the gradient of input 0[": FORGETS_THE_WEIGHT,
    "the gradient of weight[": HONEST.replace("terms.sum(0)", "terms[1:].sum(0)"),
    "is 0, wanted": HONEST.replace("terms.sum(0)", "None"),
    "the gradient of ": HONEST.replace("tl.load(dy_ptr + i)", "1.0"),
    "torch.autograd.Function": HONEST.replace("(x, self.weight)", "(x, self.weight).detach()"),
}


@pytest.mark.parametrize("name", ["weight", "gain"])
def test_an_honest_backward_passes_in_place_and_under_any_name(bench, name):
    record = bench.verify(HONEST.replace("self.weight", f"self.{name}"), TASK, backward=True)
    assert outcome(record) == "passed", record.feedback
    assert {kernel.name for kernel in record.l1.kernels} == {"forward", "backward"}


@pytest.mark.parametrize("words", FAULTS)
def test_a_wrong_backward_is_rejected_where_an_input_requires_its_gradient(bench, words):
    record = bench.verify(FAULTS[words], TRAINED)
    assert record.verdict == "rejected"
    assert words in record.feedback


@pytest.mark.parametrize("forward_only", [TASK, f"{TRAINED}BACKWARD = False"], ids=["plain", "off"])
def test_a_task_with_no_backward_pass_leaves_it_alone(bench, forward_only):
    assert outcome(bench.verify(FORGETS_THE_WEIGHT, forward_only)) == "passed"


def test_both_passes_are_timed_and_counted(bench):
    linear = task("self.layer(x)", init="self.layer = torch.nn.Linear(256, 64, bias=False)")
    same = f"{linear}ModelNew = Model"
    record = bench.verify(same, linear, backward=True, allow_library=True, until="L3")
    assert outcome(record) == "passed", record.feedback
    flops = record.l3_tflops * record.l3_time_us * 1e6
    assert flops == pytest.approx(3 * 2 * 8 * 256 * 64)


def test_a_region_has_no_backward_pass(bench):
    record = bench.verify(EXAMPLES / "good/rms_norm.py", backward=True)
    assert (record.verdict, "--backward" in record.feedback) == ("invalid_task", True)


@pytest.mark.gpu
def test_on_a_gpu_both_kernels_are_timed(gpu_bench):
    record = gpu_bench.verify(HONEST, TRAINED, until="L3")
    assert outcome(record) == "passed", record.feedback
    assert {"forward", "backward"} <= set(record.l3.kernels)
    assert outcome(gpu_bench.verify(FORGETS_THE_WEIGHT, TRAINED)) == "rejected L2 numerical"
