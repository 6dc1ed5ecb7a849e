"""Enough of the GPU's driver for cuTile's launcher to check arguments and ask for a build."""

import ctypes
import sys
from types import ModuleType
from typing import Any

_ANSWERS = {b"cuDriverGetVersion": 13000, b"cuDeviceGetCount": 1, b"cuCtxGetDevice": 0}
_Function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int))
_functions: list[Any] = []  # The launcher keeps only their addresses.


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p))
def _look_up(name: bytes, address: Any) -> int:
    def succeed(result: Any) -> int:
        if name in _ANSWERS:
            result[0] = _ANSWERS[name]
        return 0

    _functions.append(function := _Function(succeed))
    address[0] = ctypes.cast(function, ctypes.c_void_p).value
    return 0


def install() -> None:
    """In place of the module that would open libcuda."""
    loader = sys.modules["cuda.tile._load_libcuda"] = ModuleType("_load_libcuda")
    vars(loader)["cuGetProcAddress_v2_ptrptr"] = ctypes.addressof(_look_up)
