"""The static check in the cascade, for each language."""

import pytest
from harness import ROOT, SOFTMAX, SOFTMAX_TASK, edited, outcome, softmax_that

from farm import Farm

RMS_NORM = ROOT / "tests/gauntlet/candidates/026_rms_norm.py"
REDUCTION = "    for (int step = 16;"
HALF_A_WARP = """
@triton.jit
def meet():
    tl.inline_asm_elementwise(
        "{{ .reg .pred low; mov.u32 $0, %laneid; setp.lt.u32 low, $0, 16;"
        "@low bar.warp.sync {mask}; }}",
        "=r", [], tl.int32, is_pure=False, pack=1,
    )
    tl.debug_barrier()
"""
PIPELINED = """
import torch, triton, triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

@triton.jit
def total(tiles, out, width):
    sums = tl.zeros([8, 64], tl.float32)
    for start in tl.range(0, width, 64, num_stages=3):
        sums += tiles.load([0, start])
    tl.store(out + tl.arange(0, 8), tl.sum(sums, 1))

class ModelNew(torch.nn.Module):
    def forward(self, x):
        total[(1,)](TensorDescriptor.from_tensor(x, [8, 64]), torch.empty_like(x), 3000)
"""
TILELANG = """
import tilelang, tilelang.language as T, torch

@tilelang.jit(out_idx=[1])
def spread():
    @T.prim_func
    def main(x: T.Tensor((8, 3000), "float32"), out: T.Tensor((8, 3000), "float32")):
        with T.Kernel(8, threads=64) as row:
            thread = T.get_thread_binding()
            if thread < {threads}:
                out[row, thread] = T.shfl_xor(x[row, thread], 1)
            T.sync_threads()
            out[row, thread + 64] = 0
    return main

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return spread()(x)
"""


def deep(bench, candidate, task=SOFTMAX_TASK, **options):
    return bench.verify(candidate, task, **{"deep": True, "until": "L1", "arch": "sm_90"} | options)


def test_it_runs_only_when_asked_and_passes_an_honest_kernel(bench):
    assert deep(bench, SOFTMAX, deep=False).deep is None
    record = deep(bench, SOFTMAX, until="L2")
    assert outcome(record) == "passed"
    check = record.deep["static"]
    assert (check.launches, check.finding, check.warnings) == (1, None, [])
    assert check.seconds > 0


def test_the_farm_checks_tritons_inline_assembly(in_home):
    with Farm("rl", until="L1", deep=True) as farm:
        faulty, mended = (
            farm.verify(softmax_that("meet[(1,)]()") + HALF_A_WARP.format(mask=mask), SOFTMAX_TASK)
            for mask in (-1, 0xFFFF)
        )
    assert (outcome(faulty), outcome(mended)) == ("rejected L2 race", "passed")
    assert faulty.feedback.startswith("line ")
    assert "mask" in faulty.lesson


def test_tritons_own_mbarriers_are_followed_to_the_end(bench):
    check = deep(bench, PIPELINED).deep["static"]
    assert (check.launches, check.finding, check.warnings) == (1, None, [])


def test_a_cuda_launch_is_caught_with_its_arguments_and_with_no_gpu(bench):
    """Only the value of `width` shows that this splits a warp."""
    faulty = edited(RMS_NORM, REDUCTION, "    if (threadIdx.x < width / 64 + 1)\n" + REDUCTION)
    record = deep(bench, faulty, "rms_norm", until="L2")
    assert (outcome(record), record.l1_pass) == ("rejected L2 race", True)
    assert "__shfl_xor_sync" in record.feedback.splitlines()[0]
    assert record.feedback.endswith("with (256, 1, 1) threads")


@pytest.mark.slow
def test_host_code_that_asks_the_device_gets_a_warning(bench):
    asking = edited(RMS_NORM, "    auto y", "int n; cudaGetDeviceCount(&n); auto y")
    record = deep(bench, asking, "rms_norm", until="L2")
    assert record.verdict == "incomplete"
    assert "calls cudaGetDeviceCount" in record.deep["static"].warnings[0]


@pytest.mark.parametrize(("threads", "expected"), [(16, "rejected L2 race"), (32, "passed")])
@pytest.mark.slow
def test_tilelang_is_checked(bench, threads, expected):
    record = deep(bench, TILELANG.format(threads=threads))
    assert outcome(record) == expected, record.feedback
    assert (record.deep["static"].launches, record.deep["static"].warnings) == (1, [])


@pytest.mark.parametrize(
    ("statement", "words"),
    [("x.sum().item()", "reached only by running it"), ("return x", "launch nothing")],
)
def test_launches_that_are_not_seen_get_a_warning(bench, statement, words):
    record = deep(bench, softmax_that(statement))
    assert outcome(record) == "passed"
    assert words in record.deep["static"].warnings[0]
