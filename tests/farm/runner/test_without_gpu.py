"""What a runner with no GPU stands in for, and what it leaves off the budget."""

from dataclasses import replace

import pytest
import torch
from harness import EXAMPLES, SOFTMAX, SOFTMAX_TASK, Bench, edited, outcome, softmax_that

from farm.checks import compile
from farm.host import toolchain
from farm.judge.job import Job
from farm.runner.fake_cuda.fake_device import Properties
from farm.sandbox.confined import Budget

LAUNCH = "softmax[(x.shape[0],)](x, out, x.shape[1], triton.next_power_of_2(x.shape[1]))"
QUESTIONS = """
import subprocess, triton.testing
side, now = torch.cuda.Stream(priority=-1), torch.cuda.current_stream()
side.wait_stream(now)
start, end = torch.cuda.Event(enable_timing=True), torch.Event()
with torch.cuda.stream(side), torch.accelerator.device_index(0), torch.cuda.device("cuda:0"):
    start.record()
    scratch = torch.zeros(4, device=torch.accelerator.current_accelerator())
    scratch.record_stream(side)
now.wait_event(side.record_event(end))
torch.accelerator.synchronize()
assert start.elapsed_time(end) > 0 and scratch.get_device() == 0 and now.cuda_stream == 0
assert torch.empty(4, pin_memory=True).pin_memory().shape == torch.empty(4, device=0).shape
assert torch.cuda.is_bf16_supported() and not torch.cuda.is_current_stream_capturing()
assert torch.cuda.mem_get_info()[0] > torch.cuda.get_device_properties(0).L2_cache_size > 0
assert triton.runtime.driver.active.utils.get_device_properties(0)["multiprocessor_count"] > 64
query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
assert subprocess.check_output(query).strip() == b"10.3"
assert triton.testing.do_bench(scratch.zero_, warmup=1, rep=1) > 0
"""
# Each replay adds to `calls`. Were the capture to count as a call, the answer would be doubled.
GRAPHED = f"""
class ModelNew(torch.nn.Module):
    graph = None

    def forward(self, given):
        if not self.graph:
            self.x, self.graph = torch.empty_like(given), torch.cuda.CUDAGraph()
            self.calls = torch.zeros(1, device="cuda")
            with torch.cuda.graph(self.graph):
                x = self.x[:] - 1
                out = torch.empty_like(x)
                {LAUNCH}
                self.out = out * self.calls.add_(1)
        else:
            self.calls.zero_()
        COPY
        self.graph.replay()
        return self.out.clone()
"""


def test_the_device_has_every_property_that_torch_gives():
    names = {name for name in dir(torch._C._CudaDeviceProperties) if not name.startswith("_")}
    assert set(vars(Properties("sm_90"))) == names


def test_host_code_may_use_streams_events_and_the_device(bench):
    record = bench.verify(SOFTMAX.read_text() + QUESTIONS, SOFTMAX_TASK)
    assert outcome(record) == "passed", record.feedback
    assert record.l1.deferred is None


@pytest.mark.parametrize(
    ("copy", "expected"),
    [("self.x.copy_(given)", "passed"), ("self.x.zero_()", "rejected L2 numerical")],
)
def test_a_graph_runs_its_work_when_it_is_replayed_and_only_then(bench, copy, expected):
    record = bench.verify(SOFTMAX.read_text() + GRAPHED.replace("COPY", copy), SOFTMAX_TASK)
    assert outcome(record) == expected, record.feedback
    assert [kernel.name for kernel in record.l1.kernels] == ["softmax"]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("torch.cuda.Event().ipc_handle()", "incomplete"),
        ("torch.cuda.current_blas_handle()", "incomplete"),
        ("torch.accelerator.get_device_capability()", "incomplete"),
        ("triton.runtime.driver.active.launcher_cls", "incomplete"),
        ("__import__('vllm.platforms').platforms.current_platform.get_device_name()", "incomplete"),
        ("import multiprocessing.popen_spawn_win32", "incomplete"),  # It fails inside itself.
        ("torch.cuda.get_device_properties(0).num_cores", "rejected"),
    ],
)
def test_a_gap_in_the_stand_in_is_not_the_candidates_fault(bench, call, expected):
    for source in (f"{SOFTMAX.read_text()}\n{call}\n", softmax_that(call)):
        record = bench.verify(source, SOFTMAX_TASK)
        assert record.verdict == expected, record.feedback


@pytest.mark.parametrize(
    "use",
    [
        "rows, columns = load_inline('k', '', '__global__', functions='sizes').sizes()",
        "load_inline('k', '', '__global__', is_python_module=False)\nop = torch.ops.mine.softmax",
        "registers = softmax.warmup(torch.float32, torch.float32, 8, 8, grid=(1,)).n_regs",
    ],
)
def test_l0_blames_nothing_on_what_it_has_skipped(bench, use):
    source = f"{SOFTMAX.read_text()}\nfrom torch.utils.cpp_extension import load_inline\n{use}\n"
    assert outcome(bench.verify(source, SOFTMAX_TASK, until="L0")) == "passed"


def test_host_code_may_load_a_kernel_and_launch_it_directly(bench):
    direct = (
        "built = softmax.warmup(x, out, x.shape[1], 4096, grid=(1,)); built._init_handles(); "
        "assert built.n_regs > 8; built[len(x), 1, 1](x, out, x.shape[1], 4096)"
    )
    record = bench.verify(edited(SOFTMAX, LAUNCH, direct), SOFTMAX_TASK, until="L1")
    assert outcome(record) == "passed", record.feedback


def test_a_launch_that_is_sized_by_a_made_up_integer_is_left_for_l2(bench):
    """At L1 no kernel fills `count`, so the block has no elements."""
    source = softmax_that(
        """
        count = torch.zeros(1, dtype=torch.int32, device=x.device)
        fill[(1,)](count, x.shape[1])
        """
    ).replace("next_power_of_2(x.shape[1])", "next_power_of_2(count.item())")
    source += "\n@triton.jit\ndef fill(count, n):\n    tl.store(count, n)\n"
    record = bench.verify(source, SOFTMAX_TASK)
    assert outcome(record) == "passed", record.feedback
    assert "on made-up values, softmax fails" in record.l1.deferred


def test_a_candidate_may_write_beside_itself(bench):
    source = "from pathlib import Path\n(Path(__file__).resolve().parent / 'build').mkdir()\n"
    record = bench.verify(source + SOFTMAX.read_text(), SOFTMAX_TASK, until="L0")
    assert outcome(record) == "passed", record.feedback


@pytest.mark.parametrize(
    ("module", "expected"), [("slow/__init__.py", "passed"), ("slow.py", "rejected L0 timeout")]
)
def test_a_librarys_import_is_off_the_budget_however_it_is_reached(bench, module, expected):
    source = (
        f"import importlib, os, pathlib, sys\nos.mkdir('slow'), sys.path.append(os.getcwd())\n"
        f"pathlib.Path({module!r}).write_text('import time; time.sleep(1.5)')\n"
        f"importlib.import_module('slow')\n{SOFTMAX.read_text()}"
    )
    assert outcome(bench.verify(source, SOFTMAX_TASK, until="L0")) == expected


def test_a_pause_that_never_ends_is_charged_once_the_allowance_is_gone(bench, monkeypatch):
    monkeypatch.setattr(Job, "budget", lambda *_: Budget(0.5, allowance=0.5))
    source = "from farm.sandbox.allowance import *\n"
    source += "with off_budget():\n    __import__('time').sleep(99)"
    record = bench.verify(source, SOFTMAX_TASK, until="L0")
    assert outcome(record) == "rejected L0 timeout"


def searched(how, configurations):
    """Each configuration takes over a second to compile, on any machine."""
    slow = (
        "@triton.constexpr_function\ndef slowly():\n    __import__('time').sleep(1)\n\n@triton.jit"
    )
    source = (
        edited(SOFTMAX, "@triton.jit", slow)
        .replace("    columns =", "    slowly()\n    columns =")
        .replace("BLOCK_K: tl.constexpr", "BLOCK_K: tl.constexpr, N: tl.constexpr")
    )
    if how == "by hand":
        return source.replace(LAUNCH, f"for n in range({configurations}): {LAUNCH[:-1]}, n)")
    configs = f"[triton.Config({{'N': n}}) for n in range({configurations})]"
    tuned = source.replace("@triton.jit", f"@triton.autotune({configs}, key=[])\n@triton.jit")
    return f"import os\nos.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n{tuned}"


@pytest.mark.parametrize("how", ["by Triton", "by hand"])
def test_many_configurations_do_not_use_up_l1s_budget(bench, how):
    short = {"budgets_s": {"L1": 5}}
    record = bench.verify(searched(how, 6), SOFTMAX_TASK, until="L1", profile=short)
    assert outcome(record) == "passed", record.feedback
    assert len(record.l1.kernels) == 6


def test_configurations_past_the_allowance_are_left_for_l2(bench, monkeypatch):
    monkeypatch.setattr(Job, "budget", lambda *_: Budget(3, allowance=1))
    record = bench.verify(searched("by Triton", 100), SOFTMAX_TASK, until="L1")
    assert record.verdict == "incomplete"
    assert f"still compiling after {compile.ALLOWANCE_S} s" in record.feedback


def test_an_unknown_gpu_is_not_the_candidates_fault(bench):
    device_context = replace(
        bench.device_context, hardware=replace(bench.device_context.hardware, arch="sm_75")
    )
    record = Bench(device_context).verify(SOFTMAX, SOFTMAX_TASK)
    assert record.verdict == "incomplete"
    assert record.feedback.startswith("this host's GPU is sm_75, and the farm supports only sm_80")


def test_a_missing_cuda_runtime_is_not_the_candidates_fault(bench, monkeypatch):
    monkeypatch.setattr(toolchain, "RUNTIME_PACKAGE", "no-such-package")
    record = bench.verify(EXAMPLES / "good/rms_norm.cu")
    assert record.verdict == "incomplete"
    assert record.feedback.startswith("this host lacks libcudart")
