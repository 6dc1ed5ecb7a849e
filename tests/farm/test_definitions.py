"""The JSON formats of FlashInfer-Bench and SOL-ExecBench."""

import json

import pytest
import torch
from harness import EXAMPLES, SOFTMAX_TASK, edited, outcome, records_in, request_for, run
from safetensors.torch import save_file

from farm.checks.task_check import check_task
from farm.submit.manifest import candidates_in
from farm.submit.submission import read_task
from farm.tasks.info import InitArguments
from farm.tasks.reference import Reference, load_task

EXAMPLE = EXAMPLES / "scaled_add"
DEFINITION = json.loads((EXAMPLE / "definition.json").read_text())
WORKLOADS = records_in((EXAMPLE / "workload.jsonl").read_text())
KERNEL = (EXAMPLE / "kernel.py").read_text()
IN_TORCH = "def run(x, y, scale):\n    return {'sum': (x.float() + scale * y.float()).bfloat16()}\n"
WITH_FFI = """#include <cuda_bf16.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>
using bf16 = __nv_bfloat16;
using tvm::ffi::TensorView;
__global__ void add(bf16* x, bf16* y, float scale, bf16* sum) {
  const int i = blockIdx.x * 192 + threadIdx.x;
  sum[i] = float(x[i]) + scale * float(y[i]);
}
void run(TensorView x, TensorView y, float scale, TensorView sum) {
  add<<<x.size(0), 192>>>((bf16*)x.data_ptr(), (bf16*)y.data_ptr(), scale, (bf16*)sum.data_ptr());
}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, run);
"""


def write(path, *objects):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(item)}\n" for item in objects))
    return path


def problem(folder, workloads=WORKLOADS, **changes):
    write(folder / "workload.jsonl", *workloads)
    return write(folder / "definition.json", DEFINITION | changes)


def solution(files, name="mine", **spec):
    spec = {"language": "triton", "entry_point": f"{next(iter(files))}::run"} | spec
    sources = [{"path": path, "content": text} for path, text in files.items()]
    return {"name": name, "definition": DEFINITION["name"], "spec": spec, "sources": sources}


def with_input(name, given):
    return [w | {"inputs": w["inputs"] | {name: given}} for w in WORKLOADS]


def test_a_problems_folder_stands_for_its_solutions_which_find_their_definition(bench):
    [path] = candidates_in(EXAMPLE, None)
    record = bench.verify(path)
    assert (outcome(record), record.dsl) == ("passed", "triton"), record.feedback
    assert (record.name, record.target_region) == ("scaled_add_triton", "scaled_add_h192")
    assert record.l2.shapes == ["rows=1", "rows=33"]


def test_a_package_in_flashinfer_benchs_layout_is_judged_on_every_workload(bench, tmp_path):
    name = DEFINITION["name"]
    write(tmp_path / f"definitions/add/{name}.json", DEFINITION)
    traces = [{"definition": name, "workload": w, "solution": None} for w in WORKLOADS]
    write(tmp_path / f"workloads/add/{name}.jsonl", *traces)
    files = {
        "main.py": "from .ops.add import run\n\ndef unused():\n    return nothing\n",
        "ops/add.py": edited(EXAMPLE / "kernel.py", "triton.cdiv(x.numel(), 2048)", "1"),
    }
    record = bench.verify(write(tmp_path / "solutions/add/one_block.json", solution(files)))
    assert outcome(record) == "rejected L2 numerical"
    assert "at rows=33" in record.feedback


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hardware", "arch", "expected"),
    [
        (["B200"], None, ("passed", "sm_100")),
        (["B200"], "sm_80", ("incomplete", "sm_80")),
        (["B200", "LOCAL"], None, ("passed", "sm_103")),
        (["B200", "LOCAL"], "sm_80", ("rejected", "sm_80")),
    ],
)
def test_a_solution_is_held_only_to_the_hardware_that_it_names(bench, hardware, arch, expected):
    kernel = edited(
        EXAMPLE / "kernel.py", "    tl.store(", "    tl.zeros([1], tl.float8e4nv)\n    tl.store("
    )
    spec = {"language": None, "languages": ["triton"], "target_hardware": hardware}
    text = json.dumps(solution({"k.py": kernel}, **spec))
    record = bench.verify(text, EXAMPLE / "definition.json", until="L1", arch=arch)
    assert (record.verdict, record.l1.arch) == expected, record.feedback


def test_a_cuda_solution_is_built_from_its_files(bench):
    files = {
        "main.cu": '#include <torch/extension.h>\n#include "add.h"\n'
        "void run(torch::Tensor x, torch::Tensor, double, torch::Tensor) { add<<<1, 1>>>(); }\n"
        'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }\n',
        "add.h": "__global__ void add() {}\n",
    }
    text = json.dumps(solution(files, language=None, languages=["cuda_cpp"], compile_options={}))
    record = bench.verify(text, EXAMPLE / "definition.json", until="L1")
    assert (outcome(record), record.dsl) == ("passed", "cuda"), record.feedback
    assert [kernel.name for kernel in record.l1.kernels] == ["_Z3addv"]


def test_a_tvm_ffi_solution_is_built_with_the_libraries_that_it_names(bench):
    uses = "#include <cudnn.h>\n#include <cutlass/half.h>\nauto version = cudnnGetVersion();\n"
    spec = {"languages": ["cudnn", "cutlass"], "binding": "tvm-ffi"}
    text = json.dumps(solution({"k.cu": WITH_FFI + uses}, **spec))
    record = bench.verify(text, EXAMPLE / "definition.json", until="L1")
    assert (outcome(record), record.dsl) == ("passed", "cuda"), record.feedback
    assert [kernel.name[:6] for kernel in record.l1.kernels] == ["_Z3add"]


@pytest.mark.gpu
@pytest.mark.parametrize(("sign", "expected"), [("+", "passed"), ("-", "rejected L2 numerical")])
def test_on_a_gpu_a_tvm_ffi_solution_is_judged(gpu_bench, sign, expected):
    files = {"k.cu": WITH_FFI.replace("+ scale", f"{sign} scale")}
    text = json.dumps(solution(files, language="cuda"))
    record = gpu_bench.verify(text, EXAMPLE / "definition.json", until="L3")
    assert outcome(record) == expected, record.feedback


def test_a_solution_in_cute_dsl_needs_a_gpu(bench):
    files = {"k.py": f"import cutlass.cute\n{IN_TORCH}"}
    text = json.dumps(solution(files, languages=["cute_dsl"]))
    record = bench.verify(text, EXAMPLE / "definition.json")
    assert (record.verdict, record.l1_pass) == ("incomplete", True)
    assert "only a GPU can run cute" in record.feedback


def test_large_files_stay_where_they_are_and_must_not_change(bench, tmp_path):
    given = {"type": "safetensors", "path": "y.safetensors", "tensor_key": "y"}
    tensors = {"y": torch.rand(33, 192).bfloat16(), "unused": torch.zeros(2**21)}
    tasks = []
    for folder in (tmp_path / "here", tmp_path / "there"):
        path = problem(folder, with_input("y", given)[:1])
        save_file(tensors, folder / "y.safetensors")
        tasks.append(read_task(path))
    assert tasks[0].key == tasks[1].key and len(tasks[0].source.text) < 2**13
    task = load_task(tasks[1])
    [shape] = task.shapes("cpu", None)
    assert torch.equal(task.draw(shape, "cpu")[1], tensors["y"])
    save_file({"y": -tensors["y"]}, folder / "y.safetensors")
    failure = bench.task_info(tasks[1])
    assert failure.verdict == "incomplete" and "has changed" in failure.feedback


@pytest.mark.parametrize("kind", ["random", "safetensors"])
def test_a_sampler_gets_probabilities_that_it_cannot_remember(bench, tmp_path, kind):
    stored = torch.rand(4, 64).pow(8)
    save_file({"probs": (stored := stored / stored.sum(1, True))}, tmp_path / "p.safetensors")
    given = {"type": kind, "path": "p.safetensors", "tensor_key": "probs"}
    path = problem(
        tmp_path,
        [{"uuid": "u", "axes": {}, "inputs": {"probs": given}}],
        op_type="sampling",
        axes={},
        inputs={"probs": {"shape": ["4", "64"], "dtype": "float32"}},
        outputs={"samples": {"shape": ["4"], "dtype": "int64"}},
        reference="def run(probs):\n    return probs.multinomial(1)[:, 0]\n",
    )
    task = load_task(read_task(path))
    [shape] = task.shapes("cpu", None)
    [first], [second] = (task.draw(shape, "cpu") for _ in range(2))
    assert first.min() >= 0 and first.sum(1).allclose(torch.ones(4)) and not first.equal(second)
    assert first.sort()[0].equal(stored.sort()[0]) == (kind == "safetensors")
    assert bench.task_info(read_task(path)).random.categorical


def test_only_a_samplers_kind_is_part_of_its_hash(tmp_path):
    tasks = [read_task(problem(tmp_path, op_type=kind)) for kind in (None, "gemm", "sampling")]
    assert tasks[0].key == tasks[1].key != tasks[2].key


def test_stored_and_custom_inputs_keep_their_values_and_random_ones_vary(tmp_path):
    stored = torch.rand(1, 192).bfloat16()
    (tmp_path / "blob").mkdir()
    save_file({"y": stored}, tmp_path / "blob/y.safetensors")
    given = {"type": "safetensors", "path": "./blob/y.safetensors", "tensor_key": "y"}
    make = "def make(sizes, device):\n    return {'y': torch.ones(sizes['rows'], 192).bfloat16()}\n"
    path = problem(
        tmp_path / "problems/add",
        [with_input("y", given)[1], with_input("y", {"type": "custom"})[0]],
        reference=DEFINITION["reference"] + make,
        custom_inputs_entrypoint="make",
    )
    task = load_task(read_task(path))
    reference = Reference(task, InitArguments(), "cpu", seed=0)
    small, large = (reference.draw(shape, "times 30", 1) for shape in task.shapes("cpu", None))
    assert torch.equal(small[1], stored)
    assert (large[1] == 1).all()
    assert min(small[0].std(), large[0].std()) > 20
    x, y, scale = large
    assert torch.equal(reference.exact(large)[0], x.double() + scale * y.double())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"axes": {"rows": {"type": "var"}}}, "'hidden' is not a size"),
        ({"axes": {"hidden": {"type": "var"}}}, "no size for the axis hidden"),
        ({"axes": {"rows": {"type": "expr", "expression": "9**9**9**9"}}}, "is not a size"),
        ({"outputs": {"sum": {"shape": ["rows"], "dtype": "float3"}}}, "outputs.sum.dtype"),
        ({"outputs": {"sum": {"shape": ["rows"], "dtype": "int8"}}}, "not ['int8[1]']"),
        ({"workloads": [{"uuid": "a"}]}, "workload.jsonl, line 1: axes"),
        (
            {"workloads": with_input("y", {"type": "safetensors", "path": "y", "tensor_key": "y"})},
            "a workload needs y",
        ),
    ],
)
def test_a_bad_definition_is_an_invalid_task_that_names_the_cause(bench, tmp_path, changes, cause):
    record = bench.verify(IN_TORCH, problem(tmp_path, **changes))
    assert record.verdict == "invalid_task"
    assert cause in record.feedback


@pytest.mark.parametrize(
    ("written", "verdict", "cause"),
    [
        (solution({"../k.py": KERNEL}), "rejected", "a relative path inside"),
        (solution({"k.py": KERNEL, "k.py/a": "a"}), "rejected", "two sources have one path"),
        (solution({"k.py": KERNEL}, entry_point="m.py::run"), "rejected", "m.py, is not among"),
        (solution({"k.py": None}), "rejected", "k.py has no content"),
        ({"name": "half"}, "rejected", "definition: Field required"),
        (solution({"k.py": KERNEL}, languages=["sycl"]), "incomplete", "solutions in sycl"),
        (solution({"k.cc": "x"}, language="cuda"), "incomplete", "only from .cu files"),
    ],
)
def test_a_solution_that_cannot_be_built_says_why(written, verdict, cause):
    request = request_for(json.dumps(written), EXAMPLE / "definition.json")
    assert (request.candidate, request.failure.verdict) == (None, verdict)
    assert cause in request.failure.feedback


def test_a_solution_needs_a_definition(tmp_path):
    path = write(tmp_path / "s.json", solution({"k.py": KERNEL}))
    assert "with the definition scaled_add_h192" in request_for(path).failure.feedback
    assert "its task is not a definition" in request_for(path, SOFTMAX_TASK).failure.feedback


def test_results_are_exported_as_a_trace_for_each_workload(home, tmp_path):
    problem(tmp_path, workloads := [w | {"tolerance": {"max_atol": 1}} for w in WORKLOADS])
    spec = {"language": "python", "destination_passing_style": False}
    texts = {"right": IN_TORCH, "wrong": IN_TORCH.replace("+", "-"), "broken": "def run(:"}
    for name, text in texts.items():
        write(tmp_path / f"{name}.json", solution({"k.py": text}, name, **spec))
    write(tmp_path / "other.json", solution({"k.py": KERNEL}, "other", language="sycl"))
    (tmp_path / "quick.yaml").write_text("{l2_inputs: 20, competitive: false, track_all: false}")
    options = ["--allow-library", "--device=cpu", "--profile", tmp_path / "quick.yaml", "--json"]
    done = run("farm", "verify", tmp_path, *options, home=home)
    records = {record["candidate_id"]: record for record in records_in(done.stdout)}
    done = run("farm", "results", records["right"]["batch_id"], "--traces", home=home)

    traces = {(t["solution"], t["workload"]["uuid"]): t for t in records_in(done.stdout)}
    statuses = {"right": "PASSED", "wrong": "INCORRECT_NUMERICAL", "broken": "COMPILE_ERROR"}
    assert {key: trace["evaluation"]["status"] for key, trace in traces.items()} == {
        (name, w["uuid"]): status for name, status in statuses.items() for w in workloads
    }
    assert "other has no traces: it is incomplete" in done.stderr
    trace, [_, timed] = traces["right", "prefill"], records["right"]["l3"]["shapes"]
    assert (trace["workload"], timed["shape"]) == (workloads[0], "rows=33")
    assert trace["evaluation"]["performance"]["latency_ms"] == timed["candidate"]["time_us"] / 1000


@pytest.mark.parametrize(("steps", "flops"), [(10, 10 * 2 * 8), (7000, 0)])
def test_a_reference_has_the_limit_at_each_shape_and_a_long_one_is_not_counted(
    tmp_path, steps, flops
):
    loop = f"for _ in range({steps}):\n        torch.ones(2, 2) @ torch.ones(2, 2)\n    "
    reference = "import torch\n" + IN_TORCH.replace("return", f"{loop}return")
    task, turns = read_task(problem(tmp_path, reference=reference)), []
    info = check_task(task, "cpu", None, lambda family: turns.append(family) or family == "own")
    assert turns[: 1 + len(info.cases)] == ["own"] * (1 + len(info.cases))
    assert info.cases[0].flops == flops
