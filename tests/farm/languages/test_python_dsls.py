"""CuTe DSL, cuTile, Gluon and Helion. Each one's example has faults planted in it."""

import runpy
from string import Template

import pytest
from harness import EXAMPLES, edited, outcome

from farm.languages import languages_in
from farm.languages.cutile import has_compiler
from farm.sources.source import Source

TASK = """import torch

class Model(torch.nn.Module):
    def forward(self, x, weight):
        return torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-6)

def get_inputs():
    return [torch.randn(8, 3000).bfloat16(), torch.randn(3000).bfloat16()]

def get_init_inputs():
    return []
"""
MODEL = """
class ModelNew(torch.nn.Module):
    def forward(self, x, weight):
        return run(x, weight, 1e-6)
"""
DSLS = ["cute", "cutile", "gluon", "helion"]
LAUNCH = "ct.launch(torch.cuda.current_stream(), (tokens,), rms_norm, (x, weight, out, eps, tile))"
TUNED = """from cuda.tile.tune import exhaustive_search
    given = lambda size: (x, weight, out, eps, size)
    if not CHOSEN:
        stream, grid = torch.cuda.current_stream(), lambda size: (tokens,)
        CHOSEN.append(exhaustive_search({sizes}, stream, grid, rms_norm, given).best.config)
    ct.launch(torch.cuda.current_stream(), (tokens,), rms_norm, given(CHOSEN[0]))"""


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def example(dsl, old="", new=""):
    if dsl == "cutile" and not has_compiler():
        pytest.skip("needs tileiras: run scripts/install_tileiras.sh")
    text = edited(EXAMPLES / f"good/rms_norm_{dsl}.py", old, new)
    return text.replace('TARGET_REGION = "rms_norm"', "CHOSEN = []") + MODEL


def decoy(dsl, unwatched):
    """Its kernel runs, and torch gives the answer."""
    source = example(dsl).replace("return run(", "run(x, weight, 1.0)\n        return reference(")
    return f"""{source}
def reference(x, weight, eps):
    with torch._C._DisableTorchDispatch() if {unwatched} else torch.no_grad():
        return torch.rms_norm(x, weight.shape, weight, eps)
"""


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("import cutlass.cute as cute", ["cute"]),
        ("from cuda import tile", ["cutile"]),
        ("from cuda.bindings import driver", []),
        ("from triton.experimental import gluon", ["triton", "gluon"]),
        ("import helion, tilelang, cuda.tile", ["helion", "tilelang", "cutile"]),
    ],
)
def test_the_text_shows_each_of_its_languages(text, names):
    assert [language.name for language in languages_in(Source(text=text))] == ["torch", *names]


@pytest.mark.parametrize("arch", [slow("sm_90"), "sm_103"])
@pytest.mark.parametrize("dsl", DSLS)
def test_it_builds_with_no_gpu_and_its_launch_is_checked(bench, dsl, arch):
    record = bench.verify(example(dsl), TASK, until="L1", arch=arch, deep=True)
    assert (outcome(record), record.dsl) == ("passed", dsl), record.feedback
    [kernel] = record.l1.kernels
    assert "rms_norm" in kernel.name
    assert kernel.registers > 8 and kernel.shared_bytes > 0 and kernel.num_warps in (4, 8)
    assert record.deep["static"].launches == 1


@pytest.mark.parametrize(
    ("dsl", "old", "new", "expected", "words"),
    [
        ("cute", "make_layout(WARPS)", "make_layout(WARPS) + 1", "compile", "line 18"),
        slow("cute", "THREADS, 1, 1),", "THREADS, 1, 1), smem=2**18,", "shared_memory", "256 KiB"),
        slow("cute", "WARPS = 8", "WARPS = 64", "register", "2048 threads"),
        slow("cute", "rows, 0.0, ", "", "abi", "argument"),
        slow("cute", "sync_threads", "fence_view_async_tmem_load", "arch_compat", "unsupported"),
        ("cutile", "(TILE_K,),", "(3,),", "compile", "power of two"),
        slow("cutile", "eps, tile)", "eps)", "abi", "arguments"),
        slow("cutile", LAUNCH, TUNED.format(sizes=[3, 5]), "compile", "power of two"),
        slow("gluon", "[gl.num_warps()]", "[2]", "compile", "warps"),
        slow("helion", "values * values", "values * values[0, 0, 0]", "compile", "line 22"),
        slow("helion", "static_shapes=False", "backend='cute'", "compile", "back end 'cute'"),
    ],
)  # fmt: skip
def test_each_fault_has_its_class_and_its_feedback(bench, dsl, old, new, expected, words):
    record = bench.verify(example(dsl, old, new), TASK, until="L1", arch="sm_90")
    assert outcome(record) == f"rejected L1 {expected}", record.feedback
    assert words in record.feedback
    assert "\nin " not in record.feedback  # The compiler's own frames.


def test_the_static_check_finds_a_barrier_that_half_a_warp_reaches(bench):
    old = "    cute.arch.sync_threads()"
    source = example("cute", old, f"    if thread % 2 == 0:\n    {old}")
    record = bench.verify(source, TASK, until="L1", arch="sm_90", deep=True)
    assert outcome(record) == "rejected L2 race", record.feedback
    assert "cute.arch.sync_threads()" in record.feedback


@pytest.mark.slow
def test_cute_launches_in_a_loop_with_a_block_that_is_worked_out_late(bench):
    old = "    rms_norm(x, weight, out, eps).launch("
    new = f"    for _ in range(x.shape[0]):\n    {old}"
    source = example("cute", old, new).replace("(THREADS, 1, 1)", "(x.shape[1], 1, 1)")
    record = bench.verify(source, TASK, until="L1", arch="sm_90")
    assert outcome(record) == "passed", record.feedback
    assert [kernel.num_warps for kernel in record.l1.kernels] == [None]


@pytest.mark.parametrize("beside", ["", "import triton\n"])
def test_a_kernel_in_a_package_is_built_and_then_needs_a_gpu(bench, tmp_path, beside):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels/__init__.py").write_text(example("cute"))
    (file := tmp_path / "candidate.py").write_text(f"{beside}from kernels import ModelNew\n")
    record = bench.verify(file, TASK, arch="sm_90")
    assert (record.verdict, len(record.l1.kernels)) == ("incomplete", 1), record.feedback


@pytest.mark.slow
def test_a_file_may_mix_languages(bench):
    parts = (f"{example(dsl)}RUNS.append(run)\n".replace("rms_norm", f"in_{dsl}") for dsl in DSLS)
    source = "".join(["RUNS = []\n", *parts, "run = lambda *given: sum(f(*given) for f in RUNS)"])
    record = bench.verify(source, TASK, until="L1", arch="sm_90")
    assert outcome(record) == "passed", record.feedback
    assert len(record.l1.kernels) == 4


@pytest.mark.slow
def test_helion_takes_its_first_configuration_and_builds_a_product(bench):
    source = """import helion, helion.language as hl, torch
@helion.kernel(configs=[helion.Config(block_sizes=[16, 16], num_warps=n) for n in (2, 4)])
def gram(x):
    out = torch.empty(x.size(0), x.size(0), dtype=x.dtype, device=x.device)
    assert torch.cuda.get_device_properties(x.device).multi_processor_count > 0
    for i, j in hl.tile(out.size()):
        out[i, j] = x[i, :] @ x[j, :].T
    return out
run = lambda x, *_: gram(x[:, :64])
"""
    record = bench.verify(source + MODEL, TASK, until="L1", arch="sm_90")
    assert outcome(record) == "passed", record.feedback
    assert [kernel.num_warps for kernel in record.l1.kernels] == [2]


@pytest.mark.slow
@pytest.mark.parametrize(("times", "expected"), [("*", "passed"), ("+", "rejected L2 numerical")])
def test_the_helion_drivers_kernel_is_interpreted(bench, monkeypatch, times, expected):
    monkeypatch.syspath_prepend(EXAMPLES / "drivers")
    template = runpy.run_path(str(EXAMPLES / "drivers/autotune_helion.py"))["KERNEL"]
    source = Template(template).substitute(rows=4, columns=2048, warps=4)
    record = bench.verify(source.replace("* up[", f"{times} up["), "silu_and_mul", arch="sm_90")
    assert outcome(record) == expected, record.feedback


@pytest.mark.gpu
@pytest.mark.parametrize("dsl", DSLS)
def test_on_a_gpu(gpu_bench, dsl):
    record = gpu_bench.verify(example(dsl), TASK, until="L3", deep=True)
    assert (outcome(record), record.dsl) == ("passed", dsl), record.feedback
    wrong = example(dsl, "+ eps)", "+ 1)")
    assert outcome(gpu_bench.verify(wrong, TASK)) == "rejected L2 numerical"
    for unwatched in (False, True):
        assert outcome(gpu_bench.verify(decoy(dsl, unwatched), TASK)) == "rejected L2 no_kernel"


@pytest.mark.gpu
def test_on_a_gpu_cutile_tunes_itself(gpu_bench):
    source = example("cutile", LAUNCH, TUNED.format(sizes=[3, 4096, 8192]))
    assert outcome(gpu_bench.verify(source, TASK)) == "passed"
