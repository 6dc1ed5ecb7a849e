import pytest
from harness import SOFTMAX_TASK, outcome

SOFTMAX = """
import tilelang, tilelang.language as T, torch

@tilelang.jit(out_idx=[1])
def softmax(rows, width, padded=4096, threads=128):
    @T.prim_func
    def main(x: T.Tensor((rows, width), "float32"), out: T.Tensor((rows, width), "float32")):
        with T.Kernel(rows, threads=threads) as row:
            staged = T.alloc_shared((padded,), "float32")
            values = T.alloc_fragment((1, padded), "float32")
            reduced = T.alloc_fragment((1,), "float32")
            for j in T.Parallel(padded):
                staged[j] = T.if_then_else(j < width, x[row, j], -T.infinity("float32"))
            for i, j in T.Parallel(1, padded):
                values[i, j] = staged[j]
            T.reduce_max(values, reduced, dim=1)
            for i, j in T.Parallel(1, padded):
                values[i, j] = T.exp(values[i, j] - reduced[i])
            T.reduce_sum(values, reduced, dim=1)
            for i, j in T.Parallel(1, padded):
                if j < width:
                    out[row, j] = values[i, j] / reduced[i]
    return main

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return softmax(*x.shape)(x)
"""
SMALL = """
import tilelang, tilelang.language as T, torch
{decorator}
@tilelang.jit(out_idx=[1])
def copy(size={size}, threads={threads}):
    @T.prim_func
    def main(x: T.Tensor((8, 3000), "float32"), out: T.Tensor((8, 3000), "float32")):
        with T.Kernel(1, threads=threads):
            staged = T.alloc_shared((size,), "float32")
            staged[T.get_thread_binding()] = x[0, 0]
            out[0, 0] = {value}
    return main

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return copy()({arguments})
"""


def small(bench, **changes):
    fields = {"decorator": "", "size": 4096, "threads": 32, "value": "staged[1]", "arguments": "x"}
    return bench.verify(SMALL.format(**fields | changes), SOFTMAX_TASK, until="L1", arch="sm_90")


@pytest.mark.parametrize("arch", ["sm_90", pytest.param("sm_103", marks=pytest.mark.slow)])
def test_it_builds_and_then_needs_a_gpu(bench, arch):
    record = bench.verify(SOFTMAX, SOFTMAX_TASK, arch=arch)
    assert record.feedback == f"it builds for {arch}, and only a GPU can run tilelang"
    assert (record.verdict, record.l1_pass, record.l1.deferred) == ("incomplete", True, None)
    [kernel] = record.l1.kernels
    assert (kernel.name, kernel.num_warps, kernel.spill_bytes) == ("main_kernel", 4, 0)
    assert kernel.shared_bytes >= 4 * 4096
    assert kernel.registers > 32


@pytest.mark.parametrize("decorator", ["", "@tilelang.autotune(configs=[{'size': 64}])"])
@pytest.mark.slow
def test_l0_skips_a_build_and_a_launch_at_import(bench, decorator):
    fields = {"size": 64, "threads": 32, "value": "staged[1]", "arguments": "x"}
    at_import = """
kernel = copy()
print(kernel.get_kernel_source(), kernel(torch.ones(8, 3000, device="cuda"))[0] + 1)
"""
    record = bench.verify(
        SMALL.format(decorator=decorator, **fields) + at_import, SOFTMAX_TASK, until="L0"
    )
    assert outcome(record) == "passed", record.feedback


@pytest.mark.parametrize(
    ("changes", "expected", "words"),
    [
        ({"size": 65536}, "shared_memory", "needs 256 KiB"),
        ({"threads": 2048}, "register", "2048 threads"),
        ({"value": "staged[1, 1]"}, "compile", "line 11"),
        ({"arguments": "x, x"}, "abi", "expected 1 inputs"),
    ],
)
@pytest.mark.slow
def test_each_fault_has_its_class_and_its_feedback(bench, changes, expected, words):
    record = small(bench, **changes)
    assert outcome(record) == f"rejected L1 {expected}", record.feedback
    assert words in record.feedback


@pytest.mark.parametrize(
    ("size", "expected"), [(64, "passed"), (2**17, "rejected L1 shared_memory")]
)
@pytest.mark.slow
def test_an_autotuned_kernel_fails_only_if_every_configuration_does(bench, size, expected):
    record = small(
        bench, decorator=f"@tilelang.autotune(configs=[{{'size': 2**16}}, {{'size': {size}}}])"
    )
    assert outcome(record) == expected, record.feedback


@pytest.mark.gpu
def test_on_a_gpu(gpu_bench):
    assert outcome(gpu_bench.verify(SOFTMAX, SOFTMAX_TASK, until="L3")) == "passed"
    wrong = SOFTMAX.replace(" - reduced[i]", "")
    assert outcome(gpu_bench.verify(wrong, SOFTMAX_TASK)) == "rejected L2 numerical"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("padded", "expected"), [(8192, "passed"), (2048, "rejected L2 numerical")]
)
def test_every_configuration_is_judged(gpu_bench, padded, expected):
    """The second is too narrow for a row, or not. With so few threads it is never chosen."""
    configs = [{"padded": 4096, "threads": 256}, {"padded": padded, "threads": 32}]
    tuned = SOFTMAX.replace(
        "@tilelang.jit", f"@tilelang.autotune(configs={configs})\n@tilelang.jit"
    )
    record = gpu_bench.verify(tuned, SOFTMAX_TASK)
    assert outcome(record) == expected, record.feedback
    assert expected == "passed" or "that its autotuner may choose" in record.feedback
