"""The host's tools that building an extension takes."""

import os
import shutil
import sysconfig
from importlib.metadata import distributions
from pathlib import Path

NVCC_PACKAGE = "nvidia-cuda-nvcc"


def compiler() -> str | None:
    return shutil.which(os.environ.get("CXX", "c++"))


def has_python_headers() -> bool:
    return Path(sysconfig.get_path("include"), "Python.h").exists()


def has_nvcc() -> bool:
    return any(distributions(name=NVCC_PACKAGE))


def missing_for(dsl: str) -> list[str]:
    """Without these, an honest candidate would fail as if its own import had."""
    tools = [
        ("a C++ compiler", compiler, ("cpp", "cuda", "tilelang")),
        ("Python's headers", has_python_headers, ("cpp", "cuda")),
        (f"the package {NVCC_PACKAGE}", has_nvcc, ("cuda", "tilelang")),
    ]
    return [name for name, found, users in tools if dsl in users and not found()]
