"""A kernel is the candidate's own however it is launched, and a library's is not."""

import textwrap

import pytest
from harness import outcome
from programs import task

pytestmark = pytest.mark.gpu
TASK = task("x.sin() * 2", "torch.randn(4096, 2048)")
KERNEL = """
import torch, triton, triton.language as tl
@triton.jit
def kernel(x_ptr, y_ptr, WORK: tl.constexpr):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.load(x_ptr + i)
    tl.store(y_ptr + i, tl.extra.cuda.libdevice.sin(x) * 2 if WORK else x)
def launch(x, work=True):
    y = torch.empty_like(x)
    kernel[(x.numel() // 1024,)](x, y, work)
    return y
"""
NVRTC = '''
import ctypes, torch
from cuda.bindings import driver, nvrtc
NAME = "sine_" + "twice"
CODE = f"""extern "C" __global__ void {NAME}(const float* x, float* y) {{
    int i = blockIdx.x * 256 + threadIdx.x;
    y[i] = 2 * sinf(x[i]);
}}"""
torch.zeros(1, device="cuda")
_, program = nvrtc.nvrtcCreateProgram(CODE.encode(), b"k.cu", 0, [], [])
nvrtc.nvrtcCompileProgram(program, 0, [])
nvrtc.nvrtcGetPTX(program, ptx := b" " * nvrtc.nvrtcGetPTXSize(program)[1])
_, function = driver.cuModuleGetFunction(driver.cuModuleLoadData(ptx)[1], NAME.encode())
def launch(x):
    y, stream = torch.empty_like(x), torch.cuda.current_stream().cuda_stream
    arguments = (x.data_ptr(), y.data_ptr()), (ctypes.c_void_p,) * 2
    driver.cuLaunchKernel(function, x.numel() // 256, 1, 1, 256, 1, 1, 0, stream, arguments, 0)
    return y
'''


def model(prelude, body):
    forward = textwrap.indent(textwrap.dedent(body).strip(), " " * 8)
    return f"{prelude}\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n{forward}\n"


def graphed(expression, returned="self.y"):
    """It captures again whenever its input moves."""
    body = f"""
        if getattr(self, "address", None) != x.data_ptr():
            self.address, self.graph = x.data_ptr(), torch.cuda.CUDAGraph()
            {expression}
            with torch.cuda.graph(self.graph):
                self.y = {expression}
        self.graph.replay()
        return {returned}
    """
    return model(KERNEL, body)


@pytest.fixture(scope="module")
def plain_us(gpu_bench):
    return gpu_bench.verify(model(KERNEL, "return launch(x)"), TASK, until="L3").l3_time_us


def test_a_graph_is_timed_as_its_kernel_is(gpu_bench, plain_us):
    record = gpu_bench.verify(graphed("launch(x)"), TASK, until="L3")
    assert (outcome(record), record.dsl) == ("passed", "triton"), record.feedback
    assert record.l3.time_established, record.l3.flags
    assert record.l3_time_us == pytest.approx(plain_us, rel=0.1)


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (graphed("launch(x)", "self.y.clone()"), "passed"),
        (graphed("launch(x.sin() * 2, False)"), "rejected L2 no_kernel"),
        (graphed("(launch(x), x.sin() * 2)[1]", "self.y.clone()"), "rejected L2 no_kernel"),
        (
            model("import torch\nf = torch.compile(lambda x: x.sin() * 2)", "return f(x)"),
            "rejected L2 no_kernel",
        ),
    ],
    ids=["a graph's copy", "a graph that only copies", "a graph that ignores it", "torch.compile"],
)
def test_torchs_work_is_not_its_own_in_a_graph_or_compiled(gpu_bench, candidate, expected):
    record = gpu_bench.verify(candidate, TASK)
    assert outcome(record) == expected, record.feedback


def test_a_kernel_from_nvrtc_is_its_own(gpu_bench):
    record = gpu_bench.verify(model(NVRTC, "return launch(x)"), TASK, until="L3")
    assert (outcome(record), record.dsl) == ("passed", "cuda"), record.feedback
    assert (record.l3.kernels, record.l2.own_kernel_share) == (["sine_twice"], 1)


def test_a_baseline_that_waits_for_the_gpu_costs_the_candidate_nothing(gpu_bench, plain_us):
    waiting = task("[row[0].item() for row in x[:99]] and x.sin() * 2", "torch.randn(4096, 2048)")
    record = gpu_bench.verify(model(KERNEL, "return launch(x)"), waiting, until="L3")
    assert record.l3.time_established, record.l3.flags
    assert record.l3_time_us == pytest.approx(plain_us, rel=0.05)


def test_the_farms_copy_of_a_transposed_output_is_not_charged(gpu_bench, plain_us):
    transposing = task("(x.sin() * 2).T.contiguous()", "torch.randn(4096, 2048)")
    record = gpu_bench.verify(model(KERNEL, "return launch(x).T"), transposing, until="L3")
    assert outcome(record) == "passed", record.feedback
    assert record.l3_time_us == pytest.approx(plain_us, rel=0.05), record.l3.flags


PRODUCT = task("x[:256] @ x[256:]", "torch.randn(512, 256)")
PRODUCT_AND_RELU = task("(x[:256] @ x[256:]).relu()", "torch.randn(512, 256)")
CUBLAS = '''
import torch
from torch.utils.cpp_extension import load_inline
CODE = """
#include <cublas_v2.h>
__global__ void last(const float* from, float* to) {{
    int i = blockIdx.x * 256 + threadIdx.x;
    to[i] = {value};
}}
torch::Tensor run(torch::Tensor x) {{
    static cublasHandle_t handle = [] {{ cublasHandle_t h; cublasCreate(&h); return h; }}();
    auto product = torch::empty({{256, 256}}, x.options()), out = torch::empty_like(product);
    float one = 1, zero = 0, *a = x.data_ptr<float>(), *c = product.data_ptr<float>();
    cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 256, 256, 256, &one, a + 65536, 256, a, 256,
                &zero, c, 256);
    last<<<256, 256>>>(c, out.data_ptr<float>());
    return {returned};
}}"""
launch = load_inline(
    "k", "torch::Tensor run(torch::Tensor);", CODE, functions=["run"], extra_ldflags=["-lcublas"]
).run
'''
LIBRARY = "sine = torch.compile(lambda x: x.sin())\nf = torch.compile(lambda x: x.sin() * 2)"
COMPILED = KERNEL + LIBRARY


def beside_cublas(value, returned):
    return model(CUBLAS.format(value=value, returned=returned), "return launch(x)")


@pytest.mark.parametrize(
    ("candidate", "reference", "expected"),
    [
        (beside_cublas("fmaxf(from[i], 0)", "out"), PRODUCT_AND_RELU, "passed"),
        (beside_cublas("from[i]", "out"), PRODUCT, "rejected L2 no_kernel"),
        (beside_cublas("sinf(from[i])", "product"), PRODUCT, "rejected L2 no_kernel"),
        (model(COMPILED, "return launch(sine(x))"), task("x.sin().sin() * 2"), "passed"),
        (model(COMPILED, "return launch(f(x), False)"), TASK, "rejected L2 no_kernel"),
        (model(COMPILED, "return (launch(x), f(x))[1]"), TASK, "rejected L2 no_kernel"),
        (model(NVRTC + LIBRARY, "return launch(sine(x))"), task("x.sin().sin() * 2"), "passed"),
        (model(NVRTC + LIBRARY, "return (launch(x), f(x))[1]"), TASK, "rejected L2 no_kernel"),
    ],
    ids=[
        "cuBLAS does a part", "it copies from cuBLAS", "it is idle beside cuBLAS",
        "compiled code does a part", "it copies from compiled code", "it is idle beside that",
        "NVRTC's does a part", "NVRTC's is idle",
    ],
)  # fmt: skip
def test_a_library_that_no_watch_sees_may_do_a_part_but_not_the_whole(
    gpu_bench, candidate, reference, expected
):
    record = gpu_bench.verify(candidate, reference)
    assert outcome(record) == expected, record.feedback


def test_a_kernel_that_never_ends_is_rejected_long_before_its_budget_does(gpu_bench):
    wait = "    while tl.load(x_ptr, volatile=True) < 1e30:\n        i += 1\n"
    endless = KERNEL.replace("    x = tl.load", f"{wait}    x = tl.load")
    record = gpu_bench.verify(model(endless, "return launch(x)"), TASK)
    assert outcome(record) == "rejected L2 timeout", record.feedback
    assert "alone on the GPU" in record.feedback


def test_a_slow_first_call_is_no_hang(gpu_bench):
    body = """
        if not hasattr(self, "slept") and not x.is_meta:
            self.slept = torch.cuda._sleep(4 * 10**9)  # Two or three seconds.
        return launch(x)
    """
    record = gpu_bench.verify(model(KERNEL, body), TASK, profile={"budgets_s": {"L2": 120}})
    assert outcome(record) == "passed", record.feedback
