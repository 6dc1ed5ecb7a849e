import pytest
from harness import ROOT, edited, outcome

from farm.host import toolchain
from farm.languages.cuda import hooks as cuda_hooks
from farm.schema.errors import Halt

RMS_NORM = ROOT / "tests/gauntlet/candidates/026_rms_norm.py"
# With no torch headers, so that the plain build is quick too.
BARE = """
from torch.utils.cpp_extension import load_inline
def run(x, weight, eps):
    return load_inline("k", {cpp!r}, {cuda!r}, extra_cuda_cflags={flags}, no_implicit_headers=True)
"""
MODULE = """
#include <Python.h>
static PyModuleDef definition{PyModuleDef_HEAD_INIT, "k", nullptr, -1};
PyMODINIT_FUNC PyInit_k() { return PyModule_Create(&definition); }
"""
HOPPER = "-gencode=arch=compute_90a,code=sm_90a"
WIDE_MMA = """(float* x) { asm volatile("{.reg .f32 d<32>;"
    "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {SUMS}, 0, 0, 1, 1, 1, 0, 0;"
    "st.f32 [%0], d1;}" :: "l"(x)); }
""".replace("SUMS", ",".join(f"d{number}" for number in range(32)))


def bare(bench, device_code, *, cpp="", flags=("-arch=native", "-Xcompiler", "-march=native")):
    source = BARE.format(cpp=MODULE + cpp, cuda=device_code, flags=list(flags))
    return bench.verify(source, "rms_norm", until="L1", arch="sm_90")


def test_it_builds_with_the_light_headers_and_then_needs_a_gpu(bench):
    record = bench.verify(RMS_NORM, "rms_norm")
    assert (record.verdict, record.dsl, record.l1_pass) == ("incomplete", "cuda", True)
    assert record.feedback == "it builds for sm_103, and only a GPU can run cuda"
    [kernel] = record.l1.kernels
    assert kernel.name.startswith("_Z8rms_rows")
    assert (kernel.shared_bytes, kernel.spill_bytes) == (32, 0)
    assert 8 < kernel.registers < 64
    builds = bench.device_context.folder(record.record_id).glob(
        "candidate/scratch/extensions/*/*/*.so"
    )
    assert [path.parent.name for path in builds] == ["light"]


def test_a_bare_cuda_file_is_told_how_to_come(bench):
    record = bench.verify("#include <cuda.h>\n__global__ void k() {}\n", "rms_norm")
    assert outcome(record) == "rejected L0 syntax"
    assert "kernel_farm.h" in record.feedback


def test_a_candidate_that_names_cpp17_gets_the_cpp20_that_torchs_headers_need(bench):
    code = "static_assert(__cplusplus >= 202002);\n__global__ void k() {}"
    record = bare(bench, code, flags=["-std=c++17"])
    assert outcome(record) == "passed", record.feedback


def test_what_the_light_headers_lack_is_built_with_torchs(bench):
    cpp = "#include <c10/core/DeviceType.h>\nauto type = c10::DeviceTypeName(c10::kCPU);\n"
    record = bare(
        bench, "template <int N> __global__ void k() {}\nauto a = k<1>, b = k<2>;", cpp=cpp
    )
    assert outcome(record) == "passed", record.feedback
    assert len(record.l1.kernels) == 2


@pytest.mark.parametrize(
    ("code", "expected", "words"),
    [
        ("(int* x) { *x = y; }", "compile", 'cuda.cu(1): error: identifier "y" is undefined'),
        ("(int* x) { __shared__ int s[60000]; s[*x] = 1; *x = *s; }", "shared_memory", "too much"),
        ('() { asm volatile("tcgen05.fence::before_thread_sync;"); }', "arch_compat", "sm_90"),
        ("(int* x) {}\nint f(int);\nint n = f(1);", "abi", "undefined symbol: f(int)"),
        (WIDE_MMA, "register", "Insufficient registers (24)"),
    ],
)  # fmt: skip
def test_each_fault_has_its_class_and_the_compilers_words(bench, code, expected, words):
    record = bare(bench, f"__global__ void __maxnreg__(24) k{code}", flags=[HOPPER])
    assert outcome(record) == f"rejected L1 {expected}", record.feedback
    assert words in record.feedback


WGMMA = '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }'
TCGEN05 = '__global__ void k() { asm volatile("tcgen05.fence::before_thread_sync;"); }'


@pytest.mark.parametrize(
    ("arch", "code", "flags"),
    [
        ("sm_90", WGMMA, []),
        ("sm_90", WGMMA, ["-arch=sm_90a"]),
        ("sm_103", TCGEN05, []),
        ("sm_103", TCGEN05, ["--gpu-architecture", "sm_103a"]),
    ],
    ids=["wgmma", "wgmma by -arch", "tcgen05", "tcgen05 by -arch"],
)
def test_a_build_has_all_of_its_targets_instructions(bench, arch, code, flags):
    source = BARE.format(cpp=MODULE, cuda=code, flags=flags)
    record = bench.verify(source, "rms_norm", until="L1", arch=arch)
    assert outcome(record) == "passed", record.feedback
    assert len(record.l1.kernels) == 1


def test_the_driver_and_cutlass_are_there_to_build_with(bench):
    code = """#include <cuda.h>
#include <cutlass/version.h>
static_assert(CUTLASS_VERSION >= 420, "older ones lack sm_103");
__global__ void k() {}
CUresult start() { return cuInit(0); }
"""
    source = BARE.format(cpp=MODULE, cuda=code, flags="[], extra_ldflags=['-lcuda']")
    record = bench.verify(source, "rms_norm", until="L1")
    assert outcome(record) == "passed", record.feedback
    assert len(record.l1.kernels) == 1


def test_a_missing_header_of_cutlass_is_the_hosts_fault_only_if_it_has_none(bench, monkeypatch):
    code = "#include <cutlass/nowhere.h>"
    assert outcome(bare(bench, code)) == "rejected L1 compile"
    monkeypatch.setattr(toolchain, "CUTLASS", {})
    assert bare(bench, code).feedback.startswith("this host lacks CUTLASS")


@pytest.mark.parametrize("device_code", [None, "__global__ void k() {}"])
@pytest.mark.parametrize(
    ("flag", "words"),
    [("-lnowhere", "cannot find -lnowhere"), ("-Wl,--no-undefined", "undefined reference to `Py")],
)
def test_a_failed_link_is_told_in_the_linkers_words(bench, device_code, flag, words):
    source = BARE.format(cpp=MODULE, cuda=device_code, flags=f"[], extra_ldflags=[{flag!r}]")
    record = bench.verify(f"{source}run(0, 0, 0)", "rms_norm", until="L1", arch="sm_90")
    assert outcome(record) == "rejected L1 compile", record.feedback
    assert words in record.feedback


@pytest.mark.parametrize(
    ("flags", "runs_on"),
    [
        ("-O3", {80, 90, 103}),
        ("-arch=sm_80", {80, 90, 103}),
        ("-arch sm_90", {90, 103}),
        (HOPPER, {90}),
        ("-gencode arch=compute_80,code=sm_80", {80}),
        ("-gencode arch=compute_80,code=[sm_80,compute_80]", {80, 90, 103}),
        ("-gencode arch=compute_80,code=sm_80 -gencode arch=compute_100f,code=sm_100f", {80, 103}),
    ],
)
def test_flags_that_name_only_other_gpus_are_refused(flags, runs_on):
    for number in runs_on:
        cuda_hooks.check_target(flags, f"sm_{number}")
    for number in {80, 90, 103} - runs_on:
        with pytest.raises(Halt, match=f"build nothing for sm_{number}"):
            cuda_hooks.check_target(flags, f"sm_{number}")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", "passed"),
        ("step = 16", "step = 8", "rejected L2 numerical"),
        ("auto y", "return at::rms_norm(x, x.size(1), w, eps); auto y", "rejected L2 no_kernel"),
    ],
)  # fmt: skip
def test_on_a_gpu(gpu_bench, old, new, expected):
    record = gpu_bench.verify(edited(RMS_NORM, old, new), "rms_norm", until="L3", baseline="eager")
    assert outcome(record) == expected, record.feedback


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("answer", "expected"),
    [("y", "passed"), ("at::rms_norm(x, x.size(1), w, eps)", "rejected L2 no_kernel")],
)
def test_on_a_gpu_an_operator_of_its_own_is_followed_inside(gpu_bench, answer, expected):
    library = """TORCH_LIBRARY(own, m) { m.def("norm(Tensor x, Tensor w, float eps) -> Tensor"); }
TORCH_LIBRARY_IMPL(own, CUDA, m) { m.impl("norm", rms_forward); }"""
    source = (
        edited(RMS_NORM, "return y;\n}", f"return {answer};\n}}\n{library}")
        .replace('functions=["rms_forward"]', "is_python_module=False, no_implicit_headers=True")
        .replace("#include <cuda_bf16.h>", "#include <cuda_bf16.h>\n#include <torch/all.h>")
        .replace('cpp_sources="', 'cpp_sources="// ')
        .replace("ext.rms_forward", "torch.ops.own.norm")
    )
    record = gpu_bench.verify(source, "rms_norm", until="L3", baseline="eager")
    assert outcome(record) == expected, record.feedback
