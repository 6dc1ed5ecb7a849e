"""TileLang."""

from farm.host import toolchain
from farm.languages.base import Language

TILELANG = Language(
    name="tilelang",
    detect=lambda scan: "tilelang" in scan.packages,
    package="tilelang",
    hooks=("farm.languages.tilelang.hooks",),
    always_hooked=False,  # It takes seconds to import.
    tools=(toolchain.COMPILER, toolchain.NVCC, toolchain.CUDA_RUNTIME),
    imports_need_tools=True,
    has_ptx=True,
    least_proof_s=5,  # For its import and a build.
)
