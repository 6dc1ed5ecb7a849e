"""Hands each launch of an extension to the plan that is being recorded.

The kernels are built again for the prover, with the maths library left as calls. Only short loops
are unrolled, which keeps a thread's small arrays in registers. The host code is L1's.
"""

import re
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from farm.languages.cuda import ahead
from farm.languages.launches import Launches
from farm.languages.nvidia import nvcc
from farm.ptx.block import Launch
from farm.ptx.lifting import lifted

LIBRARY_CALLS = Path(__file__).with_name("library_calls.h")
_FLAGS = [
    *("-include", str(LIBRARY_CALLS)),
    *("-Xcicc", "--Xopt", "-Xcicc", "-unroll-max-count=1"),
    *("-Xcicc", "--Xopt", "-Xcicc", "-unroll-full-max-count=8"),
]
# What host code may call. Anything else could change memory unseen, or the order of launches.
_HARMLESS = re.compile(
    r"__cuda\w+|cuda(LaunchKernel|Get(LastError|Error\w+)|PeekAtLastError|SetDevice"
    r"|(Device|Stream)Synchronize|FuncSet\w+)(_ptsz)?"
)


def load(extension: nvcc.Extension, arch: str, launches: Launches) -> ModuleType:
    folder = ahead.light_build(extension, arch)
    for symbol in nvcc.undefined_symbols(r"_*(?:cu|nv|nccl)\w+", *folder.glob("*.o")):
        if not _HARMLESS.fullmatch(symbol):
            raise NotImplementedError(f"its host code calls {symbol}")
    lift = cache(lifted)

    def note(launch: Launch) -> None:
        if launches.plan and launch.grid:
            kernel = lift(launch.flow, launch.arguments, launch.shared_bytes)
            launches.plan.launch(kernel, (*launch.grid, *launch.block), [])

    def refuse(error: Any) -> None:
        """ctypes would only print a callback's exception, and the plan would lack a launch."""
        if launches.plan:
            launches.plan.refusal = error.exc_value

    sys.unraisablehook = refuse
    return ahead.load(extension, arch, ptx_for_proofs(extension, arch, folder), note)


def ptx_for_proofs(extension: nvcc.Extension, arch: str, folder: Path) -> list[str]:
    return list(map(with_library_calls, nvcc.ptx_of(extension, arch, folder, _FLAGS)))


def with_library_calls(ptx: str) -> str:
    """Takes the made-up instructions of `LIBRARY_CALLS` out of their comments."""
    return ptx.replace("//farm ", "")
