import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest
from harness import edited
from shapes import shapes_only

from farm.patching import Target, TargetMoved
from farm.regions import REGIONS
from farm.tasks import TaskSource
from serving.package import write_package


@pytest.fixture
def library():
    module = ModuleType("library")
    module.Kernel = type("Kernel", (), {"run": lambda self: "shipped"})
    return module


def test_a_patch_in_a_block_ends_with_it(library):
    with pytest.raises(KeyError), Target(library, "Kernel.run").replaced(lambda self: "patched"):
        assert library.Kernel().run() == "patched"
        raise KeyError
    assert library.Kernel().run() == "shipped"


@pytest.mark.parametrize("path", ["launch", "Kernel.launch", "Kernel.__call__", "Gone.run"])
def test_a_name_that_has_moved_is_named_and_not_created(library, path):
    with pytest.raises(TargetMoved, match=f"cannot patch library.{path}: "):
        Target(library, path).replace(print)
    assert not {"launch", "__call__"} & {*vars(library), *vars(library.Kernel)}


def test_a_module_that_has_moved_is_named():
    with pytest.raises(TargetMoved, match=r"cannot patch json\.gone\.loads: No module named"):
        Target("json.gone", "loads", is_new=True).replace(print)


def survey_of(plugins):
    """In another process, as patches last as long as it does."""
    script = Path(__file__).with_name("survey_targets.py")
    done = subprocess.run([sys.executable, script, plugins], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    for name in REGIONS:
        task_info = shapes_only(TaskSource(name))
        write_package(folder / name, task_info.reference, task_info)
    return folder


@pytest.fixture(scope="module")
def survey(plugins):
    return survey_of(plugins)


def test_no_hook_or_patch_has_lost_its_target(survey):
    assert not survey["moved"], "\n".join(survey["moved"])
    assert {"triton", "torch", "vllm", "ray", "tilelang", "stdlib"} <= set(survey["files"])


@pytest.mark.slow
def test_every_target_that_has_moved_is_named_at_once(plugins, tmp_path):
    plugin = shutil.copytree(plugins, tmp_path / "older") / "paged_decode_attention"
    hooks = plugin / "attention.py"
    hooks.write_text(edited(hooks, "output_block_scale", "old"))
    hooks.write_text(edited(hooks, '.build_metadata"', '.gone"'))
    changed, gone = survey_of(tmp_path / "older")["moved"]
    assert "AttentionImpl.forward" in changed and "AttentionGroup.gone" in gone


def test_the_patches_of_a_runner_on_a_gpu_install_without_one(survey):
    assert set(survey["patched_for_a_gpu"]) == {
        "CUDABinaryCache.load", "AutoTuner._benchmark_target", "JITKernel.__call__",
        "Autotuner.run", "Autotuner.check_disk_cache",
        "JITFunction.run", "CompiledKernel._init_handles", "CudaDriver.is_active",
        "CUDABackend.make_llir", "Autotuner._bench", "Autotuner.prune_configs",
        "_jit_compile",
        "CUDAGraph.capture_begin", "CUDAGraph.capture_end", "CUDAGraph.replay",
        "KernelCache._save_kernel_to_disk", "AutoTuner.run", "compile_cuda",
        "JITKernel._compile_and_create_adapter", "tvm.runtime.Executable.__call__",
        "cuModuleGetFunction", "cuLibraryGetKernel", "cuModuleLoad", "cuModuleLoadData",
        "cuModuleLoadDataEx", "cuLibraryLoadData", "CDLL.__getitem__",
        "Compiler.compile", "kernel._compile", "_benchmark", "benchmark_with_timeout",
        "Kernel.bind", "BoundKernel.compile_config",
        "JITFunction._do_compile", "BaseDSL.compile_and_cache",
        "start_new_thread", "_start_new_thread",
    }  # fmt: skip
    assert set(survey["patched_under_a_tool"]) == {"Autotuner.do_bench", "_allocator"}
    assert survey["patched_to_prepare"] == ["CachingAutotuner.run"]
