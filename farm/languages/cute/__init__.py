"""CuTe DSL, the Python language of CUTLASS."""

from farm.languages.base import Language

CUTE = Language(
    name="cute",
    detect=lambda scan: "cutlass" in scan.packages,
    package="cutlass",
    hooks=("farm.languages.cute.hooks",),
    always_hooked=False,
    module="cutlass",
    has_ptx=True,
)
