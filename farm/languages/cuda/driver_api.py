"""Kernels that Python loads through CUDA's driver itself, as it does NVRTC's."""

import ctypes
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from farm.languages import Mode
from farm.languages.cuda import CUDA
from farm.languages.launches import Launches
from farm.schema.errors import Halt
from farm.schema.results import MAX_NAME, Kernel

_LOOKUPS = ("cuModuleGetFunction", "cuLibraryGetKernel")  # The name is their last argument.
_LOADS = ("cuModuleLoad", "cuModuleLoadData", "cuModuleLoadDataEx", "cuLibraryLoadData")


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

    for function in (*_LOOKUPS, *_LOADS):
        setattr(driver, function, hooked(function, getattr(driver, function)))

    shipped_symbol = ctypes.CDLL.__getitem__

    def symbol(library: ctypes.CDLL, name: str) -> Any:
        def noted(status: int, _: Any, arguments: tuple[Any, ...]) -> int:
            note(name, arguments)
            return status

        found: Any = shipped_symbol(library, name)
        if name in (*_LOOKUPS, *_LOADS):
            found.errcheck = noted
        return found

    ctypes.CDLL.__getitem__ = symbol  # type: ignore[method-assign]


def _value(argument: Any) -> Any:
    return getattr(argument, "value", argument)


def classify(error: BaseException, text: str) -> Halt | None:
    return None
