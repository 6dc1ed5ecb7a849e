"""cuTile: what a build and a launch do in each mode, and what the compiler's errors mean."""

import contextlib
import inspect
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from cuda.tile._exception import TileError, UnsupportedFeatureError
from torch.utils._pytree import tree_map

from farm.languages import Mode, skipped
from farm.languages.cutile import CUTILE, fake_driver
from farm.languages.dlpack import on_gpu
from farm.languages.launches import Launches, Seen
from farm.languages.nvidia import cuobjdump, ptxas, rebuilds
from farm.languages.nvidia.limits import check_block
from farm.languages.triton.features import tiles
from farm.patching.cutile import COMPILE, LAUNCH, TRIAL, TRIAL_IN_A_WORKER
from farm.ptx.block import Launch
from farm.ptx.flow import Flow, flows_in
from farm.sandbox.allowance import exempt, off_budget
from farm.schema.errors import Halt, rejection
from farm.schema.results import Kernel

_SHIPPED_COMPILE, _SHIPPED_LAUNCH = COMPILE.get(), LAUNCH.get()
_PTX = re.compile(rb"\.version \d[\0\t -~]*\}")  # Among a binary's line information.
_THREADS = re.compile(r"\.reqntid (\d+)")
_faults: list[Exception] = []  # Its autotuner drops them.


class _Build(NamedTuple):
    kernel: Kernel
    threads: int
    ptx: str


class _WantsBuild(Exception):
    """Stops the launcher once it has worked out a signature, and holds that and its context."""


class _BadLaunch(Exception):
    """Arguments or a grid that the kernel cannot be launched with."""


def install(mode: Mode, arch: str, launches: Launches) -> None:
    if mode == "cuda":
        COMPILE.replace(_noting_builds(arch, launches))
        exempt(COMPILE)
        _hook_autotuner(TRIAL.get(), launches)
        return
    instead = _compiling(mode, arch, launches) if mode.startswith("compile") else None

    def launch(_: Any, grid: Any, kernel: Any, arguments: Any, /, **__: Any) -> float:
        launches.languages.add(CUTILE.name)
        skipped.note()
        if instead:
            instead(grid, kernel, arguments)
        elif mode == "survey":
            named = dict(zip(inspect.signature(kernel._pyfunc).parameters, arguments, strict=True))
            launches.see(Seen(kernel._pyfunc.__name__, tuple(grid), named))
        elif mode != "parse":
            skipped.cannot_launch(mode, "cuTile")
        return 1.0  # For its autotuner, which then takes the first that builds.

    LAUNCH.replace(launch)
    _hook_autotuner(lambda *trial: launch(*trial[:4]), launches)


def _hook_autotuner(run: Callable[..., float], launches: Launches) -> None:
    """A worker could not connect from the sandbox, and the farm has its own limit on time."""

    def trial(*arguments: Any) -> float:
        with off_budget() if launches.autotuned else contextlib.nullcontext():
            launches.autotuned = True
            try:
                return run(*arguments)
            except Exception as error:
                _faults.append(error)
                raise

    TRIAL.replace(trial)
    TRIAL_IN_A_WORKER.replace(lambda *arguments: trial(*arguments[:4], arguments[-1]))


def _noting_builds(arch: str, launches: Launches) -> Callable[..., Any]:
    def compile_kernel(kernel: Any, signature: Any, *rest: Any) -> Any:
        launches.languages.add(CUTILE.name)
        cubin, *others = _SHIPPED_COMPILE(kernel, signature, *rest)
        build = _describe(kernel, signature, cubin, arch)
        launches.built[build.kernel.name] = build.kernel
        if launches.rebuild:  # The PTX holds what the driver needs to launch a tile kernel.
            cubin = rebuilds.with_newest_ptxas(build.ptx, arch, launches.rebuild) or cubin
        return cubin, *others

    return compile_kernel


def _compiling(mode: Mode, arch: str, launches: Launches) -> Callable[..., None]:
    def stop(_: Any, signature: Any, context: Any, *__: Any) -> None:
        raise _WantsBuild(signature, context)

    fake_driver.install()
    COMPILE.replace(stop)
    capability = divmod(int(arch.removeprefix("sm_")), 10)
    builds: dict[tuple[Any, ...], _Build] = {}

    def launch(grid: Any, kernel: Any, arguments: Any) -> None:
        signature, context = _signature(grid, kernel, arguments)
        key = kernel, repr(signature)
        if key not in builds:
            cubin, *_ = _SHIPPED_COMPILE(kernel, signature, context, capability)
            builds[key] = _describe(kernel, signature, cubin, arch)
            launches.note(builds[key].kernel)
        if mode == "compile for analysis":
            block = builds[key].threads, 1, 1
            launches.caught.append(Launch(_flow(builds[key].ptx), (*grid, 1, 1, 1)[:3], block))

    return launch


def _signature(grid: Any, kernel: Any, arguments: Any) -> tuple[Any, ...]:
    try:
        _SHIPPED_LAUNCH(0, grid, kernel, tree_map(on_gpu, arguments))
    except _WantsBuild as wanted:
        return wanted.args
    except (TypeError, ValueError) as error:
        raise _BadLaunch(str(error)) from None
    raise RuntimeError("cuTile's launcher asked for no build")


def _describe(kernel: Any, signature: Any, cubin: bytes, arch: str) -> _Build:
    ptx = _PTX.findall(cubin)[0].replace(b"\0", b"\n").decode()
    [described] = cuobjdump.kernels_in(cubin, ptx, arch).values()
    threads = int(_THREADS.findall(ptx)[0])
    names = inspect.signature(kernel._pyfunc).parameters
    values = (getattr(parameter, "value", None) for parameter in signature.parameters)
    sizes = tiles(dict(zip(names, values, strict=True)))
    return _Build(check_block(described.model_copy(update=sizes), threads, 0, arch), threads, ptx)


@cache
def _flow(ptx: str) -> Flow:
    [flow] = flows_in(ptx, {}).values()
    return flow


def classify(error: BaseException, text: str) -> Halt | None:
    if str(error).startswith("No valid config found") and _faults:
        error = _faults[0]
    match error:
        case Halt():
            return error
        case _BadLaunch() | TileError() if skipped.may_have_sized_a_launch():
            return None
        case _BadLaunch():
            return rejection("abi", text, "L1")
        case UnsupportedFeatureError() if "sm_" in error.message:
            return rejection("arch_compat", text, "L1")
        case TileError():
            return rejection(ptxas.class_of(error.message), text, "L1")
    return None
