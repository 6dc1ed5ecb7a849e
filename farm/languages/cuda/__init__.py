"""CUDA C++."""

import ast

from farm.host import toolchain
from farm.languages.base import Language, Scan


def _detect(scan: Scan) -> bool:
    whole = "\n".join(scan.source.by_path.values())
    return (
        any(path.endswith(".cu") for path in scan.source.files)
        or any(map(_has_cuda_sources, scan.inline_builds))
        or ("cpp_extension" in whole and "__global__" in whole)
    )


def _has_cuda_sources(call: ast.Call) -> bool:
    given = [*call.args[2:3], *(k.value for k in call.keywords if k.arg == "cuda_sources")]
    return any(ast.unparse(value) not in ("None", "[]", "''") for value in given)


CUDA = Language(
    name="cuda",
    detect=_detect,
    hooks=("farm.languages.cuda.hooks", "farm.languages.cuda.driver_api"),
    tools=(toolchain.COMPILER, toolchain.PYTHON_HEADERS, toolchain.NVCC, toolchain.CUDA_RUNTIME),
    builds_each_shape=False,
    is_extension=True,
    has_ptx=True,
    least_proof_s=5,  # For a link and a build.
)
