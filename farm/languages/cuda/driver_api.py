"""Kernels that Python loads through CUDA's driver itself, as it does NVRTC's."""

import ctypes
from collections.abc import Callable
from typing import Any

from farm.languages import Mode
from farm.languages.cuda import CUDA
from farm.languages.launches import Launches
from farm.patching.cuda_bindings import LOADS, LOOKUPS
from farm.patching.stdlib import LIBRARY_SYMBOL
from farm.schema.errors import Halt
from farm.schema.results import MAX_NAME, Kernel

_LOOKUPS = {target.path for target in LOOKUPS}
_HOOKED = {target.path for target in (*LOOKUPS, *LOADS)}


def install(mode: Mode, arch: str, launches: Launches) -> None:
    def note(function: str, arguments: tuple[Any, ...]) -> None:
        launches.languages.add(CUDA.name)
        if mode != "cuda":
            raise RuntimeError(f"{function} needs the CUDA driver and a GPU")
        if function in _LOOKUPS and isinstance(name := _value(arguments[-1]), bytes):
            kernel = Kernel(name=name.decode()[:MAX_NAME])
            launches.built.setdefault(kernel.name, kernel)

    def hooked(function: str, shipped: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            note(function, arguments)
            return shipped(*arguments)

        return call

    for target in (*LOOKUPS, *LOADS):
        target.replace(hooked(target.path, target.get()))

    shipped_symbol = LIBRARY_SYMBOL.get()

    def symbol(library: ctypes.CDLL, name: str) -> Any:
        def noted(status: int, _: Any, arguments: tuple[Any, ...]) -> int:
            note(name, arguments)
            return status

        found: Any = shipped_symbol(library, name)
        if name in _HOOKED:
            found.errcheck = noted
        return found

    LIBRARY_SYMBOL.replace(symbol)


def _value(argument: Any) -> Any:
    return getattr(argument, "value", argument)


def classify(error: BaseException, text: str) -> Halt | None:
    return None
