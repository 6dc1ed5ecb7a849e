"""TileLang. It lowers and launches as it is shipped to, and the farm builds its device code."""

import ctypes
import os
import threading
import traceback
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

from farm.languages import Mode, Rebuild
from farm.languages.launches import Launches
from farm.languages.made_up import MadeUp
from farm.languages.nvidia import cubin, nvcc, ptxas, rebuilds
from farm.languages.nvidia.limits import check_block
from farm.languages.tilelang import TILELANG, recording, survey, tuning
from farm.patching.tilelang import (
    AUTOTUNER_RUN,
    AUTOTUNER_TRIAL,
    COMPILE_CUDA,
    CREATE_ADAPTER,
    LAUNCH,
    LOAD_BINARY,
    SAVE_KERNEL,
)
from farm.ptx.block import Launch
from farm.ptx.flow import flows_in
from farm.sandbox.allowance import exempt
from farm.schema.errors import Halt, rejection
from farm.schema.results import Kernel

_COMPILER_FOLDERS = ("/tilelang/language/", "/tilelang/engine/", "/tvm/script/")
_faults: list[Exception] = []  # Its autotuner drops them.


@dataclass
class _Build:
    kernels: list[Kernel]
    artifact: Any
    ptx: str

    @cached_property
    def launches(self) -> list[Launch]:
        """Dynamic sizes are worked out in compiled host code, so they stay unknown."""
        found = []
        for name, flow in flows_in(self.ptx, {cubin.FILE: self.artifact.kernel_source}).items():
            extents = self.artifact.device_mod[name].attrs["thread_extent"].items()
            sizes = {str(axis): getattr(size, "value", None) for axis, size in extents}
            grid, block = (
                tuple(sizes.get(f"{kind}Idx.{axis}", 1) for axis in "xyz")
                for kind in ("block", "thread")
            )
            found.append(Launch(flow, grid if all(type(n) is int for n in grid) else None, block))
        return found


def install(mode: Mode, arch: str, launches: Launches) -> None:
    prepare_import()
    # Its disk caches lose a kernel's launch sizes and ptxas's report. `cubin` keeps the slow part.
    LOAD_BINARY.replace(lambda *_: None)
    SAVE_KERNEL.replace(lambda *_: None)
    shipped_run = AUTOTUNER_RUN.get()

    def run(*args: Any, **kwargs: Any) -> Any:
        launches.autotuned = True
        return shipped_run(*args, **kwargs)

    AUTOTUNER_RUN.replace(run)
    if mode == "cuda":
        tuning.install(launches)
        exempt(CREATE_ADAPTER)
    else:
        AUTOTUNER_TRIAL.replace(lambda *_, **__: (0.0, None))  # It takes the first that builds.
    if mode == "parse":
        CREATE_ADAPTER.replace(lambda *_, **__: MadeUp())
    elif mode == "survey":
        survey.install(launches)
    elif mode == "record":
        recording.install(_hook_builds(arch, None), launches)
    else:
        _hook_launches(_hook_builds(arch, launches.rebuild), launches, mode)


def prepare_import() -> None:
    """Sets what TileLang reads as it is imported."""
    os.environ.update(CUDA_HOME=str(nvcc.toolkit()), TILELANG_AUTO_TUNING_DISABLE_CACHE="1")
    os.environ.setdefault("TILELANG_AUTO_TUNING_MAX_CPU_COUNT", "8")  # For the memory limit.
    # Its libraries look for NVRTC among the global symbols.
    ctypes.CDLL(str(nvcc.toolkit() / "lib/libnvrtc.so.13"), ctypes.RTLD_GLOBAL)


def _hook_builds(arch: str, rebuild: Rebuild | None) -> dict[Any, _Build]:
    """Returns each executable's build, filled in as they are made."""
    from tilelang import tvm
    from tilelang.backend.execution_backend import resolve_execution_backend_spec
    from tilelang.contrib import nvcc as shipped_nvcc

    target = f"sm_{shipped_nvcc.get_target_arch(divmod(int(arch.removeprefix('sm_')), 10))}"
    shipped_create, this_build = CREATE_ADAPTER.get(), threading.local()
    builds: dict[Any, _Build] = {}

    def compile_cuda(code: str, _: str, __: Any, options: list[str], **___: Any) -> bytearray:
        binary, this_build.report, this_build.ptx = cubin.build(code, target, options)
        return bytearray(rebuilds.binary(this_build.ptx, arch, rebuild) if rebuild else binary)

    def create(self: Any, *args: Any) -> Any:
        self.target = tvm.target.Target({"kind": "cuda", "arch": target})
        self.execution_backend = "tvm_ffi"
        self.execution_backend_spec = resolve_execution_backend_spec("tvm_ffi", self.target)
        try:
            adapter = shipped_create(self, *args)
            kernels = [
                _checked(k, self.artifact, arch) for k in ptxas.kernels_in(this_build.report, arch)
            ]
        except Exception as error:
            _faults.append(error)
            raise
        adapter.executable = adapter.get_exportable_executable()  # Or it is made at the launch.
        builds[adapter.executable] = _Build(kernels, self.artifact, this_build.ptx)
        return adapter

    COMPILE_CUDA.replace(compile_cuda)
    CREATE_ADAPTER.replace(create)
    return builds


def _checked(kernel: Kernel, artifact: Any, arch: str) -> Kernel:
    attributes = artifact.device_mod[kernel.name].attrs
    extents = attributes["thread_extent"].items()
    threads = prod(int(size) for axis, size in extents if str(axis).startswith("threadIdx"))
    checked = check_block(kernel, threads, int(attributes.get("dyn_shared_memory_buf", 0)), arch)
    return checked.model_copy(update={"uses_tf32": "kTensorFloat32" in artifact.kernel_source})


def _hook_launches(builds: dict[Any, _Build], launches: Launches, mode: Mode) -> None:
    launch = LAUNCH.get() if mode == "cuda" else lambda *_: None

    def call(self: Any, *args: Any) -> Any:
        launches.languages.add(TILELANG.name)
        if (build := builds.get(self)) and mode == "compile for analysis":
            launches.caught += build.launches
        return launches.noting(launch, build.kernels if build else [])(self, *args)

    LAUNCH.replace(call)


def classify(error: BaseException, text: str) -> Halt | None:
    if str(error).startswith("Auto-tuning failed") and _faults:
        error = _faults[-1]
        text = f"no configuration builds: {error}"
    if isinstance(error, Halt):
        return error
    if isinstance(error, nvcc.BuildFailed):
        return ptxas.rejection_for(str(error))
    if isinstance(error, ValueError) and str(error).startswith("Kernel expected"):
        return rejection("abi", text, "L1")
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    compiling = any(folder in file for file in files for folder in _COMPILER_FOLDERS)
    return (
        rejection("compile", text, "L1") if compiling and not isinstance(error, OSError) else None
    )
