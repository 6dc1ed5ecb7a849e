"""C++ for the CPU, through torch's `load_inline` or `load`."""

import re
from collections.abc import Callable
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch

from farm.languages import Mode, skipped
from farm.languages.launches import Launches
from farm.patching.torch import JIT_COMPILE, LOAD_INLINE
from farm.schema.errors import Halt, rejection
from farm.schema.results import Kernel

_SHIPPED_JIT_COMPILE = JIT_COMPILE.get()
_UNDEFINED = re.compile(r"undefined symbol: (\w+)")
# In ninja's log, between the command and collect2's word that it failed.
_LINKERS_WORDS = re.compile(r".* -o \S+\.so\n(.*)\ncollect2: ", re.DOTALL)


def install(mode: Mode, arch: str, launches: Launches) -> None:
    def jit_compile(*args: Any, **kwargs: Any) -> Any:
        if mode == "parse":
            return skipped.extension()  # Building is L1's work.
        extension = _SHIPPED_JIT_COMPILE(*args, **kwargs)
        if isinstance(extension, ModuleType):
            wrap_functions(extension, lambda name: [Kernel(name=name)], launches)
        return extension

    JIT_COMPILE.replace(jit_compile)
    if mode == "parse":  # It may precompile headers first.
        LOAD_INLINE.replace(jit_compile)


def wrap_functions(
    extension: ModuleType, kernels_of: Callable[[str], list[Kernel]], launches: Launches
) -> None:
    for name, function in list(vars(extension).items()):
        if isinstance(function, BuiltinFunctionType):
            setattr(extension, name, launches.noting(function, kernels_of(name)))


def classify(error: BaseException, text: str) -> Halt | None:
    if isinstance(error, RuntimeError) and str(error).startswith("Error building extension"):
        if linker := _LINKERS_WORDS.match(str(error)):
            return rejection("compile", linker[1], "L1")
        complaints = re.findall(r"^(?:\S*/)?(\S+: (?:fatal )?error: .*)$", str(error), re.MULTILINE)
        return rejection("compile", "\n".join(complaints[:8]) or text, "L1")
    if isinstance(error, ImportError) and (missing := _UNDEFINED.search(str(error))):
        name = torch._C._demangle(missing[1])
        advice = "each declaration needs a definition with the same types"
        return rejection("abi", f"undefined symbol: {name}\n{advice}", "L1")
    return None
