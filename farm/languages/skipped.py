"""Stand-ins for builds and launches that a runner skips, and which of them it has used.

After one, host code works with made-up values, so its errors are no longer surely its own.
"""

import re
from types import ModuleType
from typing import Any, Literal, NoReturn

from farm.languages.base import Mode
from farm.languages.made_up import MadeUp
from farm.schema.errors import rejection

_CERTAIN = (ModuleNotFoundError, NameError, SyntaxError)  # No made-up value leads to these.
_NO_GPU = re.compile(
    r"NVIDIA driver|CUDA driver|No CUDA GPUs|no CUDA-capable|libcuda\.so|NVML|nvidia-smi"
    r"|re-initialize CUDA|ATen_cuda|libcublas\.so|cuBLAS Error|[Cc]annot access accel"
    r"|CUDA_ERROR_(NO_DEVICE|NOT_INITIALIZED)|cudaError(NoDevice|InsufficientDriver)"
    r"|from the '(CPU|Meta)' backend|_cpu\w*\" not implemented for"
)
Kind = Literal["work", "value"]  # A build or a launch; or a number that would have come from one.
_used: set[Kind] = set()


def note(kind: Kind = "work") -> None:
    _used.add(kind)


def may_explain(error: BaseException) -> bool:
    return bool(_used) and not isinstance(error, _CERTAIN)


def may_have_sized_a_launch() -> bool:
    return "value" in _used


def says_no_gpu(error: str) -> bool:
    return bool(_NO_GPU.search(error))


def call(*_: Any, **__: Any) -> MadeUp:
    """In place of a function that builds or launches."""
    note()
    return MadeUp()


def cannot_launch(mode: Mode, language: str) -> NoReturn:
    """In a mode that needs the launch's results, which only a GPU could give."""
    words = f"it launches a kernel in {language}"
    raise NotImplementedError(words) if mode == "record" else rejection("arch_compat", words)


def extension(built: ModuleType | None = None) -> Any:
    """Its functions do nothing. It has those of the built one, or else any."""
    if not built:
        note()  # The operators that it would have added to torch are missing too.
        return MadeUp()

    def attribute(name: str) -> MadeUp:
        getattr(built, name)
        note("value")
        return MadeUp()

    module = ModuleType(built.__name__)
    vars(module).update(__getattr__=attribute, __dir__=built.__dir__)
    return module
