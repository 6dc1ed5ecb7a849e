"""C++ for the CPU, through torch's `load_inline`."""

import re
from collections.abc import Callable
from types import BuiltinFunctionType, ModuleType
from typing import Any
from unittest.mock import MagicMock

from torch.utils import cpp_extension

from farm.dsl import Launches, Mode
from farm.errors import Halt, rejection
from farm.results import Kernel

_LOAD_INLINE = cpp_extension.load_inline


def install(mode: Mode, arch: str, launches: Launches) -> None:
    def load_inline(*args: Any, **kwargs: Any) -> Any:
        if mode == "parse":
            return MagicMock()  # Building is L1's work.
        extension = _LOAD_INLINE(*args, **kwargs)
        if isinstance(extension, ModuleType):
            for name, function in list(vars(extension).items()):
                if isinstance(function, BuiltinFunctionType):
                    setattr(extension, name, _noted(function, Kernel(name=name), launches))
        return extension

    cpp_extension.load_inline = load_inline


def _noted(function: Callable[..., Any], kernel: Kernel, launches: Launches) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        launches.note(kernel)
        with launches.around((args, kwargs)):
            return function(*args, **kwargs)

    return call


def classify(error: BaseException, text: str) -> Halt | None:
    if isinstance(error, RuntimeError) and str(error).startswith("Error building extension"):
        complaints = re.findall(r"^(?:\S*/)?(\S+: (?:fatal )?error: .*)$", str(error), re.MULTILINE)
        return rejection("compile", "\n".join(complaints[:8]) or text, "L1")
    if isinstance(error, ImportError) and "undefined symbol" in str(error):
        return rejection("abi", text, "L1")
    return None
