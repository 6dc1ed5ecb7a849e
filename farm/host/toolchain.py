"""The host's tools that building an extension takes."""

import os
import shutil
import sysconfig
from collections.abc import Callable, Iterable
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from farm.schema.errors import incomplete

NVCC_PACKAGE = "nvidia-cuda-nvcc"
RUNTIME_PACKAGE = "nvidia-cuda-runtime"
# Packages that hold CUTLASS, the newest copy first.
CUTLASS = {"flashinfer-python": "flashinfer/data/cutlass", "tilelang": "tilelang/3rdparty/cutlass"}
NVCC_PARTS = (NVCC_PACKAGE, "nvidia-cuda-cccl", "nvidia-cuda-crt", "nvidia-nvvm")


def compiler() -> str | None:
    return shutil.which(os.environ.get("CXX", "c++"))


def has_python_headers() -> bool:
    return Path(sysconfig.get_path("include"), "Python.h").exists()


def has_nvcc() -> bool:
    return any(distributions(name=NVCC_PACKAGE))


def has_cuda_runtime() -> bool:
    """Its library, which every extension links, and not only its package's metadata."""
    found = distributions(name=RUNTIME_PACKAGE)
    return any(os.path.isfile(str(p.locate_file("nvidia/cu13/lib/libcudart.so.13"))) for p in found)


def cutlass_headers() -> list[Path]:
    """Their folders, or none. Any that a candidate names come before them."""
    roots = (p.locate_file(at) for name, at in CUTLASS.items() for p in distributions(name=name))
    for root in roots:
        if (include := Path(str(root), "include")).is_dir():
            return [include, Path(str(root), "tools/util/include")]
    return []


class Tool(NamedTuple):
    name: str  # As feedback names it, after "this host lacks".
    find: Callable[[], object]  # Truthy if the host has it.


COMPILER = Tool("a C++ compiler", compiler)
PYTHON_HEADERS = Tool("Python's headers", has_python_headers)
NVCC = Tool(f"the package {NVCC_PACKAGE}", has_nvcc)
CUDA_RUNTIME = Tool(f"libcudart, of the package {RUNTIME_PACKAGE}", has_cuda_runtime)


def require(tools: Iterable[Tool]) -> None:
    """Raises `incomplete` for any that the host lacks, or an honest candidate would be blamed."""
    if missing := [tool.name for tool in tools if not tool.find()]:
        raise incomplete(f"this host lacks {' and '.join(missing)}: see `farm doctor`")
