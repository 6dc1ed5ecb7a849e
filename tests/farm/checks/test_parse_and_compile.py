import pytest
from harness import EXAMPLES, SOFTMAX, SOFTMAX_TASK, edited, outcome, softmax_that

from farm.host import toolchain

BAD_ASSEMBLY = 'tl.inline_asm_elementwise("add.u32 $0, %laneid, 1;", "=r", [], tl.int32, True, 1)'


@pytest.mark.parametrize(
    ("old", "new", "expected", "words"),
    [
        ("tl.max(x))", "tl.max(x)", "L0 syntax", "line 13"),
        ("import triton.language as tl", "", "L0 import", "`tl` is used but never imported"),
        ("import torch", "import torch, no_such_module", "L0 import", "line 3"),
        ("tl.sum(weights)", "total", "L0 type", "`total` is not defined"),
        ("@triton.jit", "@triton.jit(num_warps=4)", "L0 type", "num_warps"),
        ("class ModelNew", "class Softmax", "L0 type", "ModelNew"),
        ("triton.next_power_of_2(x.shape[1])", "3000", "L1 compile", "power of 2"),
        ("(x, out, x.shape[1],", "(x, x.shape[1],", "L1 abi", "BLOCK_K"),
        ("[(x.shape[0],)]", "[(8, 70000)]", "L1 abi", "grid"),
        ("of_2(x.shape[1])", "of_2(x.shape[1]), num_warps=64", "L1 register", "threads"),
        ("tl.sum(weights)", BAD_ASSEMBLY, "L1 compile", "Special register"),
    ],
)
def test_each_fault_has_its_class_and_its_feedback(bench, old, new, expected, words):
    record = bench.verify(edited(SOFTMAX, old, new), SOFTMAX_TASK, until="L1")
    assert outcome(record) == f"rejected {expected}"
    assert words in record.feedback
    assert record.l2_pass is None


@pytest.mark.parametrize("arch", ["sm_90", "sm_103"])
def test_l1_builds_for_a_gpu_that_is_not_here(bench, arch):
    record = bench.verify(SOFTMAX, SOFTMAX_TASK, until="L1", arch=arch)
    assert outcome(record) == "passed"
    [kernel] = record.l1.kernels
    assert (record.l1.arch, kernel.name, kernel.spill_bytes) == (arch, "softmax", 0)
    assert 16 < kernel.registers < 256
    assert record.l1_compile_time_s > 0


def test_a_type_that_the_target_lacks_is_arch_compat(bench):
    record = bench.verify(EXAMPLES / "good/fp8_quant.py", until="L1", arch="sm_80")
    assert outcome(record) == "rejected L1 arch_compat"


@pytest.mark.parametrize(
    ("sizes", "expected"), [((3000, 4096), "passed"), ((3000, 5000), "rejected")]
)
def test_an_autotuned_kernel_fails_only_if_every_configuration_does(bench, sizes, expected):
    configs = ", ".join(f"triton.Config({{'BLOCK_K': {size}}})" for size in sizes)
    source = (
        edited(SOFTMAX, "@triton.jit", f"@triton.autotune([{configs}], key=[])\n@triton.jit")
        .replace("    columns =", "    tl.static_assert(BLOCK_K % 1024 == 0)\n    columns =")
        .replace(", triton.next_power_of_2(x.shape[1])", "")
    )
    assert bench.verify(source, SOFTMAX_TASK).verdict == expected


def test_host_code_that_reads_a_value_is_still_compiled(bench):
    source = softmax_that("assert x.device == torch.device('cuda', 0) and x.max().item() < 1e9")
    record = bench.verify(source, SOFTMAX_TASK, until="L1")
    assert outcome(record) == "passed"
    assert [kernel.name for kernel in record.l1.kernels] == ["softmax"]


@pytest.mark.parametrize(
    "leftover",
    [
        'if __name__ == "__main__":\n    Model()',
        "def get_inputs():\n    return [torch.randn(batch_size)]",
        'def helper(x: "Tensor") -> "Tensor":\n    return x\nhelper(1)',
    ],
)
def test_an_undefined_name_that_is_never_evaluated_is_no_fault(bench, leftover):
    source = f"{SOFTMAX.read_text()}\n{leftover}\n"
    assert outcome(bench.verify(source, SOFTMAX_TASK, until="L0")) == "passed"


def test_a_cpp_error_is_reported_in_the_compilers_words(bench):
    source = (
        "from torch.utils.cpp_extension import load_inline\n"
        "run = load_inline('k', 'int f() { return missing; }', no_implicit_headers=True).f\n"
    )
    record = bench.verify(source, "rms_norm", until="L1")
    assert outcome(record) == "rejected L1 compile"
    assert "error:" in record.feedback
    assert "missing" in record.feedback


@pytest.mark.parametrize(
    ("file", "task", "lacked"),
    [
        ("fused_add_rms_norm_cpu.py", "fused_add_rms_norm", "a C++ compiler"),
        ("rms_norm.cu", "rms_norm", "a C++ compiler and the package nvidia-cuda-nvcc"),
        ("rms_norm_tilelang.py", "rms_norm", "a C++ compiler and the package nvidia-cuda-nvcc"),
    ],
)
def test_a_hosts_missing_compiler_is_no_fault_of_a_candidate(
    bench, monkeypatch, file, task, lacked
):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(toolchain, "NVCC_PACKAGE", "no-such-package")
    record = bench.verify(EXAMPLES / "good" / file, task)
    assert record.verdict == "incomplete"
    assert record.feedback == f"this host lacks {lacked}: see `farm doctor`"


def test_loading_torchs_compiler_is_not_charged_to_l0(bench):
    source = (
        "import sys, torch\n"
        "assert 'torch._inductor.compile_fx' in sys.modules\n"
        "run = torch.compile(lambda x: x)\n"
    )
    assert outcome(bench.verify(source, "silu_and_mul", until="L0")) == "passed"


TILED_PRODUCT = """
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({{"BLOCK": size}}) for size in {sizes}], key=[])
@triton.jit
def product(x, n, BLOCK: tl.constexpr):
    tile = x + tl.arange(0, BLOCK)[:, None] * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for k in range(n):
        total += tl.dot(tl.load(tile + k * 16), tl.load(tile + k * 32), input_precision="ieee")
    tl.store(tile, total)

class ModelNew(torch.nn.Module):
    def forward(self, x):
        product[(1,)](x, 8)
"""


@pytest.mark.parametrize(
    ("sizes", "expected"), [([256, 16], "passed"), ([256], "rejected L1 shared_memory")]
)
def test_a_tile_that_cannot_launch_is_not_compiled(bench, sizes, expected):
    """It would take minutes."""
    source = TILED_PRODUCT.format(sizes=sizes)
    record = bench.verify(source, SOFTMAX_TASK, until="L1", arch="sm_90")
    assert outcome(record) == expected
    assert expected == "passed" or "tiles of 256 in 3 stages need 1024 KiB" in record.feedback


def test_a_name_that_vllm_defines_only_on_a_gpu_waits_for_one(bench):
    source = "from vllm.v1.attention.backends.fa_utils import flash_attn_varlen_func as run\n"
    assert outcome(bench.verify(source, "silu_and_mul", until="L0")) == "passed"
    source = "from vllm.no_such_module import run\n"
    assert outcome(bench.verify(source, "silu_and_mul", until="L0")) == "rejected L0 import"


@pytest.mark.parametrize(
    ("constants", "expected"),
    [
        ("gain = 2\nother, gain = 'a', 1", "passed"),
        ("gain = -1", "rejected L2 numerical"),
        ("gain = 1\ngain = len('a')", "rejected L0 type"),
    ],
)
def test_a_candidate_may_use_its_tasks_literal_constants(bench, constants, expected):
    task = f"{SOFTMAX_TASK.read_text()}\n{constants}\n"
    record = bench.verify(softmax_that("x = x * gain"), task)
    assert outcome(record) == expected, record.feedback
