"""C++ for the CPU."""

from farm.host import toolchain
from farm.languages.base import Language

CPP = Language(
    name="cpp",
    detect=lambda scan: bool(scan.inline_builds),
    hooks=("farm.languages.cpp.hooks",),
    tools=(toolchain.COMPILER, toolchain.PYTHON_HEADERS),
    targets_gpu=False,
    cpu_mode="cpu",
    is_extension=True,
)
