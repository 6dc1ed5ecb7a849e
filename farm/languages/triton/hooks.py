"""Triton: what a launch does in each mode, and what the compiler's errors mean."""

import contextlib
import re
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from triton.backends.nvidia.compiler import get_ptxas
from triton.backends.nvidia.driver import CudaDriver
from triton.compiler import CompiledKernel
from triton.compiler.errors import CompilationError
from triton.runtime import driver
from triton.runtime.cache import triton_key
from triton.runtime.errors import InterpreterError, OutOfResources, PTXASError
from triton.runtime.jit import JITFunction

from farm.languages import Mode, Rebuild, skipped
from farm.languages.gluon import GLUON
from farm.languages.launches import Launches
from farm.languages.nvidia import ptxas, rebuilds
from farm.languages.pytorch import TORCHS_KERNELS
from farm.languages.triton import TRITON, ahead, interpreter, recording, survey, tile_limits, tuning
from farm.languages.triton.features import bind, describe, tiles
from farm.patching.triton import DRIVER_IS_ACTIVE, JIT_COMPILE, JIT_RUN, LOAD_KERNEL
from farm.sandbox.allowance import exempt
from farm.schema.errors import ErrorClass, Halt, rejection
from farm.schema.results import Kernel

_SHIPPED_RUN = JIT_RUN.get()
_ARCH_WORDS = re.compile(
    r"not supported (in|on) this architecture|requires \.target|sm_\d+|capability"
)


def preload(*, gpu: bool) -> None:
    triton_key()  # Hashes the whole compiler.
    if gpu:
        driver.set_active(CudaDriver())  # Builds a C module, and starts no CUDA.


def install(mode: Mode, arch: str, launches: Launches) -> None:
    tile_limits.install(arch)
    tuning.ignore_disk_cache()
    if mode == "parse":
        ahead.skip_launches(arch)
    elif mode == "interpret":
        ahead.do_without_gpu(arch, attempt=interpreter.try_configuration)
        interpreter.install()
        JIT_RUN.replace(_interpreting(launches))
        tuning.install(launches)
    elif mode == "cuda":
        JIT_RUN.replace(_launching(launches))
        exempt(JIT_COMPILE)
        ahead.compile_configurations_together(launches)
        tuning.install(launches)
        if launches.rebuild:
            _load_rebuilt(arch, launches.rebuild)
    elif mode == "record":
        recording.install(arch, launches)
    elif mode == "compile for analysis":
        ahead.catch_launches(arch, launches)
    elif mode == "survey":
        survey.install(arch, launches)
    elif mode != "cpu":
        ahead.install(arch, launches)
    else:
        JIT_RUN.replace(_needing_a_gpu)
    if mode != "cpu":  # vLLM replaces Triton with a placeholder where it finds no driver.
        DRIVER_IS_ACTIVE.replace(staticmethod(lambda: True))
    installed_run = JIT_RUN.get()

    def run(self: JITFunction, *args: Any, **kwargs: Any) -> Any:
        launches.languages.add((GLUON if self.is_gluon() else TRITON).name)
        return installed_run(self, *args, **kwargs)

    JIT_RUN.replace(run)


def _needing_a_gpu(*_: Any, **__: Any) -> None:
    raise rejection("arch_compat", "it launches a Triton kernel that L1 did not reach")


def _launching(launches: Launches) -> Callable[..., Any]:
    described: dict[int, Kernel] = {}

    def run(self: JITFunction, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        with contextlib.nullcontext() if warmup else launches.around((args, kwargs)):
            compiled = _SHIPPED_RUN(self, *args, grid=grid, warmup=warmup, **kwargs)
        if id(compiled) not in described:
            kernel = described[id(compiled)] = describe(compiled, bind(self, args, kwargs))
            launches.built.setdefault(kernel.name, kernel)  # It may be launched directly.
        if not warmup:
            launches.note(described[id(compiled)])
        return compiled

    return run


def _load_rebuilt(arch: str, how: Rebuild) -> None:
    shipped_load = LOAD_KERNEL.get()

    def load(self: CompiledKernel) -> None:
        if self.module is None and not TORCHS_KERNELS.match(self.name):
            self.kernel = self.asm["cubin"] = rebuilt(self, arch, how)
        shipped_load(self)

    LOAD_KERNEL.replace(load)


def rebuilt(kernel: CompiledKernel, arch: str, how: Rebuild) -> bytes:
    own = get_ptxas(kernel.metadata.target.arch).path
    return rebuilds.binary(kernel.asm["ptx"], arch, how, ptxas=own)


def _interpreting(launches: Launches) -> Callable[..., Any]:
    def run(self: JITFunction, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if self.is_gluon():
            skipped.cannot_launch("interpret", "Gluon")
        compiled = interpreter.Compiled(self, kwargs)
        if warmup:
            return compiled
        bound = bind(self, args, kwargs)
        sizes = tuple(grid(bound) if callable(grid) else grid)
        with torch._C.DisableTorchFunction(), launches.around(bound), _disable_current_modes():
            used_tf32 = interpreter.launch(self, sizes, args, kwargs)
        kernel = Kernel(
            name=self.__name__,
            num_warps=kwargs.get("num_warps", 4),
            num_stages=kwargs.get("num_stages", 3),
            uses_tf32=used_tf32,
            **tiles(bound),
        )
        launches.note(kernel)
        return compiled

    return run


def classify(error: BaseException, text: str) -> Halt | None:
    error_class: ErrorClass
    match error:
        case InterpreterError():
            return rejection("arch_compat", text)
        case OutOfResources():
            error_class = "register" if error.name == "threads" else "shared_memory"
            text = "\n".join([text, *getattr(error, "__notes__", [])])
        case ahead.BadLaunch():
            error_class = "abi"
        case PTXASError():
            error_class = ptxas.class_of(str(error))
        case CompilationError():
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            if str(cause) not in text:
                text += f"\n{cause}"
            error_class = "arch_compat" if _ARCH_WORDS.search(str(cause)) else "compile"
        case _ if _raised_in_compiler(error):
            error_class = "compile"
        case _:
            return None
    return rejection(error_class, text, "L1")


def _raised_in_compiler(error: BaseException) -> bool:
    """Its back end raises plain RuntimeErrors and AssertionErrors."""
    frames = traceback.walk_tb(error.__traceback__)
    compiling = any(frame.f_code.co_name in ("_do_compile", "_pack_args") for frame, _ in frames)
    return compiling and not isinstance(error, OSError)
