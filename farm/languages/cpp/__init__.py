"""C++ for the CPU."""

from farm.host import toolchain
from farm.languages.base import Language, Scan


def _detect(scan: Scan) -> bool:
    has_files = any(path.endswith((".cpp", ".cc")) for path in scan.source.files)
    return bool(scan.inline_builds) or (has_files and "cpp_extension" in scan.source.text)


CPP = Language(
    name="cpp",
    detect=_detect,
    hooks=("farm.languages.cpp.hooks",),
    tools=(toolchain.COMPILER, toolchain.PYTHON_HEADERS),
    targets_gpu=False,
    cpu_mode="cpu",
    is_extension=True,
)
