"""Kernels that Python loads through CUDA's driver itself, as it does NVRTC's."""

import ctypes
from collections.abc import Callable
from typing import Any

from farm.languages import Mode
from farm.languages.cuda import CUDA
from farm.languages.launches import Launches
from farm.languages.nvidia.rebuilds import REBUILT
from farm.patching.cuda_bindings import LOADS, LOOKUPS
from farm.patching.stdlib import LIBRARY_SYMBOL
from farm.schema.errors import Halt
from farm.schema.results import MAX_NAME, Kernel

_LOOKUPS = {target.path for target in LOOKUPS}
_HOOKED = {target.path for target in (*LOOKUPS, *LOADS)}
_LOADS_FOR: dict[str, tuple[Any, ...]] = {
    "cuModuleGetFunction": ("cuModuleLoadData",),
    "cuLibraryGetKernel": ("cuLibraryLoadData", None, None, 0, None, None, 0),
}
_EMPTY_KERNEL = b".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry %s() { ret; }\n\0"


def install(mode: Mode, arch: str, launches: Launches) -> None:
    shipped = {target.path: target.get() for target in (*LOOKUPS, *LOADS)}

    def note(function: str, arguments: tuple[Any, ...]) -> Any:
        """Returns the kernel to use in place of the one that is looked up, if there is one."""
        launches.languages.add(CUDA.name)
        if mode != "cuda":
            raise RuntimeError(f"{function} needs the CUDA driver and a GPU")
        if function in _LOOKUPS and isinstance(name := _value(arguments[-1]), bytes):
            kernel = Kernel(name=name.decode()[:MAX_NAME])
            launches.built.setdefault(kernel.name, kernel)
            if launches.rebuild == "idle":
                return idle(function, name)
        return None

    def idle(lookup: str, name: bytes) -> Any:
        """The farm may never have seen its source, so an empty kernel takes its name."""
        load, *options = _LOADS_FOR[lookup]
        _, code = shipped[load](_EMPTY_KERNEL % name, *options)
        REBUILT.add(name.decode()[:MAX_NAME])
        return shipped[lookup](code, name)[1]

    def hooked(function: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            substitute, reply = note(function, arguments), shipped[function](*arguments)
            return reply if substitute is None else (reply[0], substitute)

        return call

    for target in (*LOOKUPS, *LOADS):
        target.replace(hooked(target.path))

    shipped_symbol = LIBRARY_SYMBOL.get()

    def symbol(library: ctypes.CDLL, name: str) -> Any:
        def noted(status: int, _: Any, arguments: tuple[Any, ...]) -> int:
            if (substitute := note(name, arguments)) is not None:
                ctypes.cast(arguments[0], ctypes.POINTER(ctypes.c_void_p))[0] = int(substitute)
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
