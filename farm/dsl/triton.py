"""Triton: compiling for a target with no GPU, noting launches, and reading the compiler's errors."""

import contextlib
import io
import re
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaDriver, CudaLauncher
from triton.compiler.errors import CompilationError
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner
from triton.runtime.cache import triton_key
from triton.runtime.errors import InterpreterError, OutOfResources, PTXASError
from triton.runtime.jit import JITFunction

from farm.dsl import SHARED_MEMORY_BYTES, Launches, Mode, triton_interpreter
from farm.errors import ErrorClass, Halt, incomplete, rejection
from farm.results import Kernel

_RUN = JITFunction.run
_TILE_M = re.compile(r"(BLOCK|TILE|B)(_SIZE)?_?M|ROWS(_PER_\w+)?", re.IGNORECASE)
_TILE_K = re.compile(r"(BLOCK|TILE|B)(_SIZE)?_?K", re.IGNORECASE)
_ARCH_WORDS = re.compile(
    r"not supported (in|on) this architecture|requires \.target|sm_\d+|capability"
)
_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_TENSOR_MEMORY_COLUMNS = 512


class BadLaunch(Exception):
    """Arguments or a grid that the kernel cannot be launched with."""


def preload(*, gpu: bool) -> None:
    triton_key()  # Hashes the whole compiler.
    if gpu:
        driver.set_active(CudaDriver())  # Builds a C module, and starts no CUDA.


def install(mode: Mode, arch: str, launches: Launches) -> None:
    if mode == "parse":
        _use_stand_in(arch, tune=False)
        JITFunction.run = lambda *_, **__: None
    elif mode == "interpret":
        _use_stand_in(arch, tune=False)
        triton_interpreter.install()
        JITFunction.run = _interpreting(launches)
    elif mode == "cuda":
        JITFunction.run = _launching(launches)
    elif mode != "cpu":
        on_gpu_host = isinstance(driver._active, CudaDriver)
        _use_stand_in(arch, tune=True, launches=launches)
        JITFunction.run = _compiling(arch, launches, build_launchers=on_gpu_host)


def _use_stand_in(arch: str, *, tune: bool, launches: Launches | None = None) -> None:
    """An autotuner tries every configuration and takes the first that works, or just the first."""

    def benchmark(call: Callable[[], None], **_: Any) -> list[float]:
        if launches:
            launches.autotuned = True
        if tune:
            call()
        return [0.0, 0.0, 0.0]

    class StandIn:
        def get_current_device(self) -> int:
            return 0

        def get_current_stream(self, device: int) -> int:
            return 0

        def get_current_target(self) -> GPUTarget:
            return GPUTarget("cuda", int(arch.removeprefix("sm_")), 32)

        def get_active_torch_device(self) -> torch.device:
            return torch.device("cuda", 0)

    driver.set_active(StandIn())
    Autotuner.do_bench = staticmethod(benchmark)


def _compiling(arch: str, launches: Launches, *, build_launchers: bool) -> Callable[..., Any]:
    knobs.nvidia.dump_ptxas_log = True
    knobs.compilation.always_compile = True  # A cached kernel has no log.
    seen: set[int] = set()

    def run(self: JITFunction, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        try:
            with contextlib.redirect_stdout(io.StringIO()) as log:
                compiled = _RUN(self, *args, grid=grid, warmup=True, **kwargs)
        except (TypeError, KeyError) as error:
            raise BadLaunch(f"{self.__name__}: {error}".replace("dynamic_func", "")) from error
        bound = _bind(self, args, kwargs)
        _check_launch(compiled.metadata, arch, grid(bound) if callable(grid) else grid)
        if id(compiled) not in seen:
            seen.add(id(compiled))
            registers = re.search(r"Used (\d+) registers", log.getvalue())
            spills = re.search(r"(\d+) bytes spill stores", log.getvalue())
            usage = {
                "registers": registers and int(registers[1]),
                "spill_bytes": spills and int(spills[1]),
            }
            launches.note(_described(compiled, bound).model_copy(update=usage))
            if build_launchers:  # Or the C compiler would run while L2 holds the GPU.
                CudaLauncher(compiled.src, compiled.metadata)
        return compiled

    return run


def _check_launch(metadata: Any, arch: str, grid: Any) -> None:
    """What the driver would refuse."""
    if metadata.shared > SHARED_MEMORY_BYTES[arch]:
        raise OutOfResources(metadata.shared, SHARED_MEMORY_BYTES[arch], "shared memory")
    if (metadata.tmem_size or 0) > _MAX_TENSOR_MEMORY_COLUMNS:
        raise OutOfResources(metadata.tmem_size, _MAX_TENSOR_MEMORY_COLUMNS, "tensor memory")
    if metadata.num_warps > 32:
        raise OutOfResources(metadata.num_warps * 32, 1024, "threads")
    if any(size > limit for size, limit in zip(grid or (), _MAX_GRID, strict=False)):
        raise BadLaunch(f"{metadata.name}: the grid {grid} is over CUDA's limits of {_MAX_GRID}")


def _launching(launches: Launches) -> Callable[..., Any]:
    described: dict[int, Kernel] = {}

    def run(self: JITFunction, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        with launches.around((args, kwargs)):
            compiled = _RUN(self, *args, grid=grid, warmup=warmup, **kwargs)
        if not warmup:
            if id(compiled) not in described:
                described[id(compiled)] = _described(compiled, _bind(self, args, kwargs))
            launches.note(described[id(compiled)])
        return compiled

    return run


def _interpreting(launches: Launches) -> Callable[..., Any]:
    def run(self: JITFunction, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        if warmup:
            return
        bound = _bind(self, args, kwargs)
        sizes = tuple(grid(bound) if callable(grid) else grid)
        with torch._C.DisableTorchFunction(), launches.around(bound), _disable_current_modes():
            used_tf32 = triton_interpreter.launch(self, sizes, args, kwargs)
        kernel = Kernel(
            name=self.__name__,
            num_warps=kwargs.get("num_warps", 4),
            num_stages=kwargs.get("num_stages", 3),
            uses_tf32=used_tf32,
            **_tiles(bound),
        )
        launches.note(kernel)

    return run


def _bind(function: JITFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    defaults = {param.name: param.default for param in function.params if param.has_default}
    return defaults | dict(zip(function.arg_names, args, strict=False)) | kwargs


def _described(compiled: Any, arguments: dict[str, Any]) -> Kernel:
    metadata = compiled.metadata
    return Kernel(
        name=metadata.name,
        num_warps=metadata.num_warps,
        num_stages=metadata.num_stages,
        shared_bytes=metadata.shared,
        uses_tf32=bool(re.search(r"inputPrecision = tf32\b.*xf32>\s\*", compiled.asm["ttir"])),
        **_tiles(arguments),
    )


def _tiles(arguments: dict[str, Any]) -> dict[str, Any]:
    sizes = {name: value for name, value in arguments.items() if type(value) is int and value > 0}
    return {
        feature: next((value for name, value in sizes.items() if pattern.fullmatch(name)), None)
        for feature, pattern in (("tile_m", _TILE_M), ("tile_k", _TILE_K))
    }


def classify(error: BaseException, text: str) -> Halt | None:
    error_class: ErrorClass
    match error:
        case InterpreterError():
            return incomplete(f"Triton's interpreter cannot run this kernel; a GPU can.\n{text}")
        case OutOfResources():
            error_class = "register" if error.name == "threads" else "shared_memory"
        case BadLaunch():
            error_class = "abi"
        case PTXASError() if "register" in str(error).lower():
            error_class = "register"
        case CompilationError() | PTXASError():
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
