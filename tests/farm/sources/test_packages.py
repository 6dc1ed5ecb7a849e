"""Modules, packages and checkouts beside a candidate."""

import hashlib
import shutil
import sysconfig
from pathlib import Path

import pytest
from harness import SOFTMAX, SOFTMAX_TASK, edited, outcome, request_for
from programs import task

from farm.schema.errors import Halt
from farm.sources import packages
from farm.sources.source import Source
from farm.submit.manifest import candidates_in

INSTALLED = Path(sysconfig.get_path("purelib"))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / "entry.py"


def read(path):
    return request_for(path, SOFTMAX_TASK)


@pytest.mark.parametrize(
    ("module", "files"),
    [
        ("ops.softmax", ["ops/__init__.py", "ops/softmax.py"]),
        ("ops.softmax", ["ops/softmax.py"]),
        ("kernels", ["kernels.py"]),
        ("pydantic.softmax", ["pydantic/__init__.py", "pydantic/softmax.py"]),
    ],
    ids=["package", "namespace package", "installed name", "name that a runner has imported"],
)
def test_what_python_would_import_is_what_runs(bench, tmp_path, module, files):
    texts = dict.fromkeys(files, "") | {"entry.py": f"import triton\nfrom {module} import ModelNew"}
    entry = write(tmp_path, texts | {files[-1]: SOFTMAX.read_text()})
    assert outcome(record := bench.verify(entry, SOFTMAX_TASK)) == "passed", record.feedback
    write(tmp_path, {files[-1]: edited(SOFTMAX, "tl.sum(weights)", "2")})
    assert outcome(bench.verify(entry, SOFTMAX_TASK)) == "rejected L2 numerical"


def test_a_package_brings_its_data_and_what_it_imports(tmp_path):
    files = {
        "entry.py": "import ops, torch, json, numpy",
        "ops/__init__.py": "def f():\n    import os, sizes as s\r\n",
        "ops/tuned/h100.json": "{}",
        "ops/logo.png": b"\x89PNG\0",
        "ops/__pycache__/old.py": "",
        "sizes.py": "",
        **dict.fromkeys(["unused/__init__.py", "torch/__init__.py", "json.py", "numpy/a.py"], ""),
    }
    source = read(write(tmp_path, files)).candidate
    assert set(source.packages) == {"ops/__init__.py", "ops/tuned/h100.json"}
    assert (set(source.helpers), source.libraries) == ({"sizes"}, ["torch", "json", "numpy"])


@pytest.mark.parametrize("call", ["importlib.import_module", "import_module", "__import__"])
def test_a_module_that_a_call_imports_by_name_travels_too(tmp_path, call):
    files = {"entry.py": f"{call}('03-copy'), {call}('a/b'), print('other')", "a/b.py": ""}
    source = read(write(tmp_path, files | {"03-copy.py": "", "other.py": ""})).candidate
    assert (set(source.helpers), source.packages) == ({"03-copy"}, {})


def test_a_file_that_is_named_for_its_library_imports_the_library(tmp_path):
    write(tmp_path, {"tilelang.py": "import tilelang"})
    assert read(tmp_path / "tilelang.py").candidate.helpers == {}


def test_a_source_with_no_packages_is_stored_and_hashed_as_it_was():
    source = Source(text="import a", helpers={"a": "b"})
    stored = '{"text":"import a","helpers":{"a":"b"},"files":{},"overlay":{},"wheel":null}'
    assert source.model_dump_json() == stored
    assert source.sha256 == hashlib.sha256(b"import a\0a\0b").hexdigest()


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """All of vLLM, with its compiled parts, and one file edited."""
    folder = tmp_path_factory.mktemp("checkout")
    shutil.copytree(
        INSTALLED / "vllm", folder / "vllm", copy_function=lambda a, b: Path(b).symlink_to(a)
    )
    (file := folder / "vllm/utils/math_utils.py").unlink()
    file.write_text((INSTALLED / "vllm/utils/math_utils.py").read_text() + "\nEDITED = True\n")
    entry = "import vllm._custom_ops\nfrom vllm.utils.math_utils import EDITED, cdiv as ModelNew"
    return write(folder, {"entry.py": entry})


def test_a_whole_checkout_of_vllm_travels_as_its_edits(bench, checkout):
    source = read(checkout).candidate
    assert list(source.packages) == ["vllm/utils/math_utils.py"]
    assert len(source.unchanged.paths) > 2000
    assert Source.model_validate_json(source.model_dump_json()) == source
    record = bench.verify(checkout, SOFTMAX_TASK, until="L0")
    assert outcome(record) == "passed", record.feedback


def test_a_node_with_another_release_does_not_fill_in_a_checkout(checkout, tmp_path):
    unchanged = read(checkout).candidate.unchanged.model_copy(update={"releases": ["vllm==0.1"]})
    with pytest.raises(Halt, match=r"incomplete.*read against vllm==0\.1"):
        unchanged.write(tmp_path)


def test_compiled_code_of_its_own_is_never_swapped_for_the_installed(tmp_path):
    files = {"entry.py": "import vllm", "vllm/__init__.py": "", "vllm/_C.abi3.so": b"\x7fELF\0"}
    failure = read(write(tmp_path, files)).failure
    assert failure.verdict == "incomplete"
    assert failure.feedback.startswith("vllm/_C.abi3.so is compiled code")


@pytest.mark.parametrize(("limit", "words"), [("MAX_MIB", "2 MiB"), ("MAX_FILES", "2 files")])
def test_packages_have_limits(tmp_path, monkeypatch, limit, words):
    large = {f"ops/{name}.py": "#" * 2**20 for name in "abc"}
    entry = write(tmp_path, {"entry.py": "import ops"} | large)
    assert read(entry).failure is None
    monkeypatch.setattr(packages, limit, 2)
    assert read(entry).failure.feedback.endswith(f"are over the limit of {words}")


BUILDS_A_FILE = """
from pathlib import Path
import torch
from torch.utils.cpp_extension import load
here = Path(__file__).parent
extension = load("side", [str(here / "csrc" / "kernel.cu")])
UNUSED = "../outside.h", "missing.cu"
class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.run(x)
"""
KERNEL_CU = """
#include <torch/extension.h>
#include "common.cuh"
__global__ void twice(float* x) { *x *= FACTOR; }
torch::Tensor run(torch::Tensor x) { twice<<<1, 1>>>(x.data_ptr<float>()); return x; }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
"""


@pytest.mark.parametrize("start", ["Path(__file__).parent", "Path()"])
def test_the_cuda_files_that_it_names_travel_and_are_built(bench, tmp_path, start):
    files = {
        "entry.py": BUILDS_A_FILE.replace("Path(__file__).parent", start),
        "csrc/kernel.cu": KERNEL_CU,
        "csrc/common.cuh": "#define FACTOR 2",
        "csrc/other.cu": "",
        "../outside.h": "",
    }
    entry = write(tmp_path / "folder", files)
    assert list(read(entry).candidate.files) == ["csrc/common.cuh", "csrc/kernel.cu"]
    record = bench.verify(entry, SOFTMAX_TASK, until="L1")
    assert (outcome(record), record.dsl, len(record.l1.kernels)) == ("passed", "cuda", 1), (
        record.feedback
    )


def test_a_cpp_file_is_read_by_its_relative_path_and_built_as_its_own_kernel(bench, tmp_path):
    entry = """
import torch
from pathlib import Path
from torch.utils.cpp_extension import load
assert open("twice.cpp").read() == Path("twice.cpp").read_text()
twice = load("twice", ["twice.cpp"]).twice
class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        twice(x.data_ptr(), out.data_ptr(), x.numel())
        return out
"""
    cpp = """
#include <pybind11/pybind11.h>
void twice(long x, long out, long n) { while (n--) ((float*)out)[n] = 2 * ((float*)x)[n]; }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice); }
"""
    record = bench.verify(write(tmp_path, {"entry.py": entry, "twice.cpp": cpp}), task("x * 2"))
    assert (outcome(record), record.dsl) == ("passed", "cpp"), record.feedback


def test_a_cuda_file_that_a_candidate_builds_is_no_candidate_of_its_folder(tmp_path):
    files = {"entry.py": BUILDS_A_FILE, "kernel.cu": KERNEL_CU, "alone.cu": KERNEL_CU}
    write(tmp_path, files)
    assert [path.name for path in candidates_in(tmp_path, None)] == ["alone.cu", "entry.py"]
