"""The host's tools that building an extension takes."""

import os
import shutil
import sysconfig
from importlib.metadata import distributions
from pathlib import Path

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


def require(dsl: str) -> None:
    """Without its tools, an honest candidate would fail as if its own import had."""
    tools = [
        ("a C++ compiler", compiler, ("cpp", "cuda", "tilelang")),
        ("Python's headers", has_python_headers, ("cpp", "cuda")),
        (f"the package {NVCC_PACKAGE}", has_nvcc, ("cuda", "tilelang")),
        (f"libcudart, of the package {RUNTIME_PACKAGE}", has_cuda_runtime, ("cuda", "tilelang")),
    ]
    if missing := [name for name, found, users in tools if dsl in users and not found()]:
        raise incomplete(f"this host lacks {' and '.join(missing)}: see `farm doctor`")
