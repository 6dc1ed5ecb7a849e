"""The Python that builds a CUDA solution on its node, and names its entry point `solution`."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from pydantic import BaseModel

from farm.schema.errors import incomplete
from farm.sources.source import FOLDER


class _Library(NamedTuple):
    """Where its files are in a package that installs with the farm."""

    package: str
    headers: list[str]
    binaries: dict[str, str]  # By the linker flag that a solution asks for it with.


LANGUAGES: dict[str, list[_Library]] = {
    "cuda": [],
    "cuda_cpp": [],
    "cublas": [],
    "cudnn": [
        _Library(
            "nvidia-cudnn-cu13",
            ["nvidia/cudnn/include"],
            {"-lcudnn": "nvidia/cudnn/lib/libcudnn.so.9"},
        )
    ],
    "cutlass": [],  # Every build has its headers.
}
_TVM_FFI = _Library(
    "apache-tvm-ffi", ["tvm_ffi/include"], {"-ltvm_ffi": "tvm_ffi/lib/libtvm_ffi.so"}
)
_COMPILED_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
_DRIVER_CALL = re.compile(r"\bcu[A-Z]\w+\s*\(")
# Torch forbids these, and TVM-FFI's own build does not.
_NARROW = ["HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS"]

_BUILT = """import shlex
from importlib.metadata import distribution
from pathlib import Path
from torch.utils import cpp_extension
def installed(package, path):
    return shlex.quote(str(distribution(package).locate_file(path)))
folder = Path(__file__).with_name({folder!r})
headers = ["-I" + installed(*place) for place in {headers!r}]
built = cpp_extension.load(
    "solution",
    [str(folder / name) for name in {sources!r}],
    extra_include_paths=[str(folder / name) for name in {includes!r}],
    extra_cflags={cflags!r} + headers,
    extra_cuda_cflags={cuda_cflags!r} + headers,
    extra_ldflags={ld_flags!r} + [installed(*place) for place in {binaries!r}],
    is_python_module={is_module},
)
"""
_BINDINGS = {
    "torch": "solution = built.{function}\n",
    # At L0 nothing is built yet, so it is opened by the first call.
    "tvm-ffi": """from functools import cache
import tvm_ffi
opened = cache(tvm_ffi.load_module)
def solution(*arguments):
    return opened(built).{function}(*arguments)
""",
}


class CompileOptions(BaseModel):
    cflags: list[str] = []
    cuda_cflags: list[str] = ["-O3", "--use_fast_math"]
    ld_flags: list[str] = ["-lcuda"]


_DEFAULTS = {
    "torch": CompileOptions(cuda_cflags=[], ld_flags=[]),
    "tvm-ffi": CompileOptions(
        cflags=["-O2"],
        cuda_cflags=["-O2", *(f"-U__CUDA_NO_{name}__" for name in _NARROW)],
        ld_flags=["-lcuda", "-lcublas"],
    ),
}


def loading(
    files: dict[str, str],
    function: str,
    languages: set[str],
    binding: str,
    options: CompileOptions | None,
) -> str:
    if binding not in _BINDINGS or not any(name.endswith(".cu") for name in files):
        raise incomplete(
            "the farm builds a CUDA solution only from .cu files, bound by torch or TVM-FFI"
        )
    options = options or _DEFAULTS[binding]
    libraries = [library for language in sorted(languages) for library in LANGUAGES[language]]
    libraries += [_TVM_FFI] * (binding == "tvm-ffi")
    binaries = {flag: (one.package, at) for one in libraries for flag, at in one.binaries.items()}
    # The driver's library is a default, which few solutions need.
    idle = [] if any(map(_DRIVER_CALL.search, files.values())) else ["-lcuda"]
    folders = {str(PurePosixPath(name).parent) for name in files}
    return _BUILT.format(
        folder=FOLDER,
        sources=[name for name in files if name.endswith(_COMPILED_SUFFIXES)],
        includes=sorted(folders | {"."}) if folders != {"."} else [],
        headers=[(one.package, path) for one in libraries for path in one.headers],
        cflags=options.cflags,
        cuda_cflags=options.cuda_cflags,
        ld_flags=[flag for flag in options.ld_flags if flag not in [*idle, *binaries]],
        binaries=list(binaries.values()),
        is_module=binding == "torch",
    ) + _BINDINGS[binding].format(function=function)
