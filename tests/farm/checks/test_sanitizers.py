"""compute-sanitizer. The logs here are as it wrote them on a GPU."""

import contextvars
import shutil
from types import SimpleNamespace

import pytest
import torch
import triton
from harness import ROOT, outcome
from triton.backends.nvidia.driver import CudaLauncher
from triton.runtime import _allocation

from farm.checks.deep import sanitizers
from farm.checks.deep.findings import reporting_findings
from farm.checks.deep.sanitizers import descriptor_makers_in, reports_in, trouble_in
from farm.languages.triton.ahead import zero_scratch_memory
from farm.schema.results import MAX_NAME, DeepResult, Kernel

KERNEL = "_Z4minePii"
MEMCHECK = """\
========= COMPUTE-SANITIZER
========= Invalid __global__ write of size 4 bytes
=========     at _Z4minePii+0x110 in p.cu:4
=========     by thread (63,0,0) in block (0,0,0)
=========     Access to 0x7fc830800100 is out of bounds
=========     and is 1 bytes after the nearest allocation at 0x7fc830800000 of size 256 bytes
=========\x20
========= ERROR SUMMARY: 1 error
"""
RACECHECK = """\
========= COMPUTE-SANITIZER
========= Error: Race reported between Write access at _Z4minePii+0xf0 in p.cu:3
=========     and Read access at _Z4minePii+0x100 in p.cu:4 [256 hazards]
=========\x20
========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)
"""
CLEAN = "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n"
# ptxas reads `block_sum`'s partial sums with one load, which also covers `usable`.
WIDENED = """#include "rows.h"

__global__ void norm(Rows rows) {
  __shared__ bool usable;
  const float total = block_sum(rows.squares(blockIdx.x));
  if (threadIdx.x == 0) usable = rows.eps > 0;
  __syncthreads();
  if (usable) rows.write(blockIdx.x, total);
}

void run(const FarmCall* call) {
  const Rows rows(call);
  norm<<<rows.tokens, kThreads, 0, call->stream>>>(rows);
}
"""


def test_each_report_is_kept_whole_and_apart():
    write, race = reports_in(MEMCHECK + RACECHECK, {KERNEL})
    assert write.startswith("Invalid __global__ write") and write.endswith("of size 256 bytes")
    assert race.splitlines() == [
        "Error: Race reported between Write access at _Z4minePii+0xf0 in p.cu:3",
        "and Read access at _Z4minePii+0x100 in p.cu:4 [256 hazards]",
    ]


@pytest.mark.parametrize("other", ["_Z5otherPii", "mine", "_Z4mineP"])
def test_only_reports_of_the_candidates_own_kernels_count(other):
    assert reports_in(MEMCHECK + CLEAN, {other}) == []


def test_a_race_within_an_inlined_function_counts_though_it_names_no_kernel():
    assert len(reports_in(RACECHECK.replace(KERNEL, "_Z9block_sumf"), {KERNEL})) == 1


def test_a_function_that_a_kernel_calls_is_the_kernels():
    assert reports_in(MEMCHECK.replace(KERNEL, f"${KERNEL}$_Z3sumf"), {KERNEL})


def test_a_long_symbol_is_known_by_its_start():
    symbol = "_Z" + "Template" * 100
    assert reports_in(MEMCHECK.replace(KERNEL, symbol), {symbol[:MAX_NAME]})


def test_a_log_with_no_summary_is_of_a_run_that_did_not_finish():
    assert trouble_in(CLEAN, "") is None
    assert "Killed" in trouble_in(CLEAN.splitlines()[0], "Killed")


def test_tritons_scratch_memory_is_written_before_a_launch(monkeypatch):
    monkeypatch.setattr(_allocation, "_allocator", contextvars.ContextVar("allocator"))
    zero_scratch_memory()
    triton.set_allocator(lambda size, *_: torch.ones(size, dtype=torch.int8))
    monkeypatch.setattr(triton.runtime.driver, "_active", object())
    given = []
    launcher = SimpleNamespace(
        launch=lambda *arguments: given.extend(filter(torch.is_tensor, arguments)),
        num_ctas=1, global_scratch_size=128, global_scratch_align=128, profile_scratch_size=0,
        profile_scratch_align=1, launch_cooperative_grid=False, launch_pdl=False,
        gsan_enabled=False, arg_annotations=None, kernel_signature=None,
    )  # fmt: skip
    CudaLauncher.__call__(launcher, 2, 1, 1, 0, 0, None, None, None, None)
    assert [scratch.tolist() for scratch in given] == [[0] * 256]


def test_only_kernels_that_write_a_descriptor_are_excused_from_initcheck():
    write = "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
    ptx = (
        f".visible .entry a() {{ ret; }} .entry b(.param .u64 p) {{ {write} [%rd1], [%r1], 128; }}"
    )
    assert descriptor_makers_in(ptx) == {"b"}


@pytest.mark.gpu
def test_a_load_that_ptxas_has_widened_is_no_race(gpu_bench, tmp_path):
    shutil.copy(ROOT / "tests/fault_pairs/rows.h", tmp_path)
    (tmp_path / "widened.cu").write_text(WIDENED)
    record = gpu_bench.verify(tmp_path / "widened.cu", "rms_norm", deep=True)
    assert outcome(record) == "passed", record.feedback
    assert "ptxas adds to a load" in record.deep["sanitizer"].warnings[0]


@pytest.mark.gpu
def test_a_race_within_an_inlined_function_is_rejected_with_its_line(gpu_bench):
    faulty = ROOT / "tests/fault_pairs/barrier_missing_before_reuse.cu"
    record = gpu_bench.verify(faulty, "rms_norm", deep=True)
    assert record.deep["sanitizer"].finding.startswith("rows.h, line 5")


# What racecheck said of the self-test's sound pipeline, on an H200.
SOUND_PIPELINE = """Error: Race reported between Read access at silu_and_mul+0x2700 in k.py:36
and Write access at silu_and_mul+0x34d0 in k.py:27 [4064 hazards]"""


@pytest.mark.parametrize("own_pipeline", [True, False])
def test_racecheck_only_warns_of_a_kernel_that_consan_judges(monkeypatch, own_pipeline):
    def tool(name, *_):
        errors = [SOUND_PIPELINE] * (name == "racecheck")
        return SimpleNamespace(name=name, finish=id, errors=errors, warnings=[], trouble=None)

    monkeypatch.setattr(sanitizers, "_Tool", tool)
    monkeypatch.setattr(sanitizers, "_source_line", lambda *_: "")
    monkeypatch.setattr(sanitizers, "_makers_of_descriptors", lambda _: set())
    kernels = [Kernel(name="silu_and_mul", own_pipeline=own_pipeline)]
    with reporting_findings(result := DeepResult()):
        sanitizers._judge(None, [], kernels, result)
    assert (bool(result.finding), len(result.warnings)) == (not own_pipeline, int(own_pipeline))
