"""Languages whose launches the farm does not see, so that their kernels pass for a library's."""

import shutil
from typing import NamedTuple

from farm.schema.config import Device
from farm.schema.errors import incomplete
from farm.sources.source import Source, imported_modules


class _Unhooked(NamedTuple):
    title: str
    module: str
    compiler: str | None = None  # A program that it looks for on PATH.


_UNHOOKED = (_Unhooked("CuTe DSL", "cutlass"), _Unhooked("cuTile", "cuda.tile", "tileiras"))


def refuse_unhooked(source: Source, device: Device, *, allow_library: bool) -> None:
    """Raises `incomplete` if the source uses one, unless it can be judged here as a library."""
    modules = [f"{name}." for text in source.python.values() for name in imported_modules(text)]
    used = (one for one in _UNHOOKED for module in modules if module.startswith(f"{one.module}."))
    if not (language := next(used, None)):
        return
    title, _, compiler = language
    if not allow_library:
        raise incomplete(
            f"the farm cannot tell {title}'s kernels from a library's: pass --allow-library"
        )
    if device == "cpu":
        raise incomplete(f"only a GPU can run {title}")
    if compiler and not shutil.which(compiler):
        raise incomplete(f"{title} needs its compiler, `{compiler}`, on the node's PATH")
