"""Which of the kernels that ran on a GPU are the candidate's own, however they were launched.

A kernel is its own if its process built it from source. A library's binaries are not, and nor is
what torch.compile generates.
"""

import mmap
import re
import stat
from functools import cached_property
from pathlib import Path

from farm.languages.cuda import CUDA
from farm.languages.launches import Launches
from farm.languages.pytorch import TORCHS_KERNELS
from farm.schema.results import MAX_NAME, Kernel
from farm.sources.source import UNPACKED

_BINARIES = (".cubin", ".ptx", ".fatbin", ".so")
_SOURCES = (".py", ".cu", ".cuh", ".h", ".hpp", ".cpp", ".ptx")
_DEFINITION = re.compile(r"(?:__global__|\.entry)\b([^;{]{0,400})")
_MANGLED = re.compile(r"_Z(\d+)(.*)")  # Outside any namespace.


class OwnKernels:
    def __init__(self, launches: Launches, source: Path, scratch: Path) -> None:
        self._launches, self._source, self._scratch = launches, source, scratch
        self._known: dict[str, bool] = {}

    def among(self, ran: list[str], noted: list[Kernel]) -> list[Kernel]:
        """`noted` are those that a language's hook saw, which may have done nothing."""
        unhooked = [name for name in ran if all(name != kernel.name for kernel in noted)]
        others = [self._described(name) for name in unhooked if self._is_own(name)]
        return others + [kernel for kernel in noted if kernel.name in ran]

    def _described(self, name: str) -> Kernel:
        if name not in self._launches.built and not self._launches.languages:
            self._launches.languages.add(CUDA.name)
        return self._launches.built.get(name) or Kernel(name=name)

    def _is_own(self, name: str) -> bool:
        if name in self._launches.built:
            return True
        if name not in self._known:
            may_be = not TORCHS_KERNELS.match(name)
            self._known[name] = may_be and (self._is_defined(name) or self._is_built(name))
        return self._known[name]

    def _is_defined(self, name: str) -> bool:
        """NVRTC, and the driver given PTX, leave no file."""
        mangled = _MANGLED.match(name)
        return (mangled[2][: int(mangled[1])] if mangled else name) in self._definitions

    @cached_property
    def _definitions(self) -> set[str]:
        paths = (path for path in self._source.rglob("*") if UNPACKED not in path.parts)
        files = (path for path in paths if path.suffix in _SOURCES and _has_bytes(path))
        texts = (path.read_text(errors="replace") for path in files)
        heads = (head for text in texts for head in _DEFINITION.findall(text))
        return {name for head in heads for name in re.findall(r"\b(\w+)\s*\(", head)}

    def _is_built(self, name: str) -> bool:
        symbol = re.compile(
            rb"(?<!\w)" + re.escape(name.encode()) + rb"\b" * (len(name) < MAX_NAME)
        )
        for path in self._scratch.rglob("*"):
            if path.suffix in _BINARIES and _has_bytes(path):
                with path.open() as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                    if data.find(name.encode()) >= 0 and symbol.search(data):
                        return True
        return False


def _has_bytes(path: Path) -> bool:
    status = path.lstat()  # A link may lead to a library.
    return stat.S_ISREG(status.st_mode) and status.st_size > 0
