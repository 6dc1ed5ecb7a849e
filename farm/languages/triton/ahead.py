"""Compiling Triton's launches for a target without making them, and without a GPU."""

import contextlib
import linecache
import os
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from triton import knobs, testing
from triton.backends.compiler import GPUTarget
from triton.compiler.errors import CompilationError
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import JITFunction

from farm.languages import skipped
from farm.languages.launches import Launches
from farm.languages.nvidia.limits import MAX_BLOCK_THREADS
from farm.languages.nvidia.ptxas import usage
from farm.languages.triton.features import bind, describe, grid_of, integer_arguments
from farm.languages.triton.tile_limits import TooLarge
from farm.patching.triton import (
    AUTOTUNER_DO_BENCH,
    AUTOTUNER_PRUNE,
    COMPILER_PRINT,
    JIT_RUN,
    SCRATCH_ALLOCATOR,
)
from farm.ptx.block import Launch
from farm.ptx.flow import Flow, flows_in
from farm.sandbox.allowance import off_budget
from farm.schema.results import Kernel

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_TENSOR_MEMORY_COLUMNS = 512
_MAX_COMPILERS = 12


class BadLaunch(Exception):
    """Arguments or a grid that the kernel cannot be launched with."""


class _StandInDriver:
    def __init__(self, arch: str) -> None:
        self._target = GPUTarget("cuda", int(arch.removeprefix("sm_")), 32)
        self.utils = SimpleNamespace(
            get_device_properties=_device_properties, unload_module=lambda module: None
        )

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"Triton's `{name}` needs an NVIDIA driver")

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return self._target

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return testing.do_bench

    def get_empty_cache_for_benchmark(self) -> None:
        pass

    def clear_cache(self, cache: None) -> None:
        pass


def _device_properties(device: int) -> dict[str, int]:
    properties: Any = torch.cuda.get_device_properties(device)
    return {
        "max_shared_mem": properties.shared_memory_per_block_optin,
        "max_num_regs": properties.regs_per_multiprocessor,
        "multiprocessor_count": properties.multi_processor_count,
        "warpSize": properties.warp_size,
        "sm_clock_rate": properties.clock_rate,
        "mem_clock_rate": properties.memory_clock_rate,
        "mem_bus_width": properties.memory_bus_width,
    }


def skip_launches(arch: str) -> None:
    do_without_gpu(arch, attempt=lambda call: None)
    JIT_RUN.replace(lambda *_, **__: skipped.note())


def do_without_gpu(arch: str, attempt: Callable[[Callable[[], None]], None]) -> None:
    driver.set_active(_StandInDriver(arch))
    tune_without_timing(attempt)


def tune_without_timing(attempt: Callable[[Callable[[], None]], None]) -> None:
    """An autotuner then takes the first configuration for which `attempt` does not fail."""

    def benchmark(call: Callable[[], None], **_: Any) -> list[float]:
        attempt(call)
        return [0.0, 0.0, 0.0]

    AUTOTUNER_DO_BENCH.replace(staticmethod(benchmark))


def zero_scratch_memory() -> None:
    """For initcheck, which sees a kernel read the TMA descriptors there, but not write them."""
    shipped = SCRATCH_ALLOCATOR.get()

    def allocate(*request: Any) -> Any:
        scratch = shipped.get()(*request)
        return scratch.zero_() if isinstance(scratch, torch.Tensor) else scratch

    SCRATCH_ALLOCATOR.replace(SimpleNamespace(get=lambda: allocate, set=shipped.set))


def install(arch: str, launches: Launches) -> None:
    do_without_gpu(arch, attempt=lambda call: call())
    compile_configurations_together(launches)
    # ptxas's report is only ever printed, and a cached kernel has none.
    ptxas = threading.local()
    COMPILER_PRINT.replace(lambda text: setattr(ptxas, "log", text))
    knobs.nvidia.dump_ptxas_log = knobs.compilation.always_compile = True
    shipped_run, seen = JIT_RUN.get(), set[int]()
    built: set[int] = set()  # Kernels that have been compiled for some configuration.

    def run(self: JITFunction, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        skipped.note()
        try:
            return build(self, args, kwargs, grid)
        except (BadLaunch, CompilationError) as error:
            if skipped.may_have_sized_a_launch():
                raise RuntimeError(f"on made-up values, {self.__name__} fails: {error}") from None
            raise

    def build(self: JITFunction, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any) -> Any:
        bound = bind(self, args, kwargs)
        try:
            # A search that is written by hand launches one kernel in many configurations.
            with off_budget() if id(self) in built else contextlib.nullcontext():
                compiled = shipped_run(self, *args, grid=grid, warmup=True, **kwargs)
        except (TypeError, KeyError) as error:
            raise BadLaunch(f"{self.__name__}: {error}".replace("dynamic_func", "")) from error
        except TooLarge as error:
            error.name_tiles(bound, arch)
            raise
        _check_launch(compiled.metadata, grid(bound) if callable(grid) else grid)
        if id(compiled) not in seen:
            seen.add(id(compiled))
            launches.note(kernel := describe(compiled, bound).model_copy(update=usage(ptxas.log)))
            _pretend_to_load(compiled, kernel)
            built.add(id(self))
        return compiled

    JIT_RUN.replace(run)


def _pretend_to_load(compiled: Any, kernel: Kernel) -> None:
    """For host code that reads a kernel's registers, or launches it directly."""
    compiled.module = compiled.function = 0
    compiled.n_regs, compiled.n_spills = kernel.registers, (kernel.spill_bytes or 0) // 4
    compiled.n_max_threads = MAX_BLOCK_THREADS
    compiled._run = lambda *_: None


def catch_launches(arch: str, launches: Launches) -> None:
    """Those of every configuration that an autotuner could choose. L1 has filled the cache."""
    do_without_gpu(arch, attempt=lambda call: call())
    shipped_run = JIT_RUN.get()

    @cache
    def flow_of(compiled: Any) -> Flow:
        file = Path(compiled.src.fn.fn.__code__.co_filename)
        sources = {file.name: "".join(linecache.getlines(str(file)))}
        return flows_in(compiled.asm["ptx"], sources)[compiled.metadata.name]

    def run(self: JITFunction, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        compiled = shipped_run(self, *args, grid=grid, warmup=True, **kwargs)
        if not warmup:
            bound = bind(self, args, kwargs)
            x, y, z = map(int, grid_of(grid, bound))
            _check_launch(compiled.metadata, (x, y, z))
            block = (32 * compiled.metadata.num_warps, 1, 1)
            flow = flow_of(compiled)
            arguments = integer_arguments(compiled, bound, len(flow.kernel.parameters))
            launches.caught.append(Launch(flow, (x, y, z), block, tuple(arguments)))
        return compiled

    JIT_RUN.replace(run)


def compile_configurations_together(launches: Launches) -> None:
    """Compiles an autotuner's configurations in parallel, and charges only for the first.

    One large tile can take 20 s, and an autotuner would compile them one after another.
    """
    shipped_prune = AUTOTUNER_PRUNE.get()

    def prune_configs(tuner: Autotuner, kwargs: dict[str, Any]) -> list[Any]:
        def compile_one(config: Any) -> None:
            with contextlib.suppress(Exception):  # The autotuner meets it again, and decides.
                chosen = kwargs | config.all_kwargs() | {"warmup": True}
                tuner.fn.run(*tuner.nargs.values(), **chosen)

        launches.autotuned = True
        kernel = tuner.fn
        while not isinstance(kernel, JITFunction):
            kernel = kernel.fn
        kernel.device_caches[0]  # Made on first use, which threads must not race for.
        configs = shipped_prune(tuner, kwargs)
        with ThreadPoolExecutor(min(_MAX_COMPILERS, len(os.sched_getaffinity(0)))) as pool:
            wait([pool.submit(compile_one, c) for c in configs], return_when=FIRST_COMPLETED)
            with off_budget():
                pool.shutdown()
        return configs

    AUTOTUNER_PRUNE.replace(prune_configs)


def _check_launch(metadata: Any, grid: Any) -> None:
    """What the driver would refuse."""
    if (metadata.tmem_size or 0) > _MAX_TENSOR_MEMORY_COLUMNS:
        raise OutOfResources(metadata.tmem_size, _MAX_TENSOR_MEMORY_COLUMNS, "tensor memory")
    if (threads := metadata.num_warps * 32) > MAX_BLOCK_THREADS:
        raise OutOfResources(threads, MAX_BLOCK_THREADS, "threads")
    if any(size > limit for size, limit in zip(grid or (), _MAX_GRID, strict=False)):
        raise BadLaunch(f"{metadata.name}: the grid {grid} is over CUDA's limits of {_MAX_GRID}")
