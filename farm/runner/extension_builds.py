"""Lets torch build an extension that was written for another place. Plugins carry this file."""

import builtins
import functools
import inspect
import io
import re
from pathlib import Path
from typing import Any

from torch.utils import cpp_extension

_EARLIER_STANDARD = re.compile(r"-?-std[= ](c|gnu)\+\+1\w")
_folders: list[Path] = []  # The program's, once there is one.


def adapt_to(folder: Path) -> None:
    """Its author ran it from that folder, which is neither a runner's nor vLLM's working one."""
    if not _folders:
        _find_sources()
        _find_files()
        _raise_the_standard()
    _folders[:] = [folder]


def _raise_the_standard() -> None:
    """Much code names C++17, once torch's default, and torch's headers now need C++20."""
    shipped = cpp_extension._jit_compile

    def raised(flags: list[str] | None) -> list[str] | None:
        return flags and [_EARLIER_STANDARD.sub(r"-std=\1++20", flag) for flag in flags]

    def jit_compile(name: str, files: Any, cxx: Any, cuda: Any, *rest: Any, **named: Any) -> Any:
        return shipped(name, files, raised(cxx), raised(cuda), *rest, **named)

    cpp_extension._jit_compile = jit_compile  # type: ignore[assignment]


def _find_sources() -> None:
    shipped = cpp_extension.load

    @functools.wraps(shipped)
    def load(*args: Any, **kwargs: Any) -> Any:
        [folder] = _folders
        given = inspect.signature(shipped).bind(*args, **kwargs).arguments
        for name in ("sources", "extra_include_paths"):
            if paths := given.get(name):
                paths = [paths] if isinstance(paths, str) else paths
                given[name] = [str(folder / p) if (folder / p).exists() else p for p in paths]
        return shipped(**given)

    cpp_extension.load = load


def _find_files() -> None:
    """For code that reads its source itself, as in `open("kernel.cu")`."""
    shipped = builtins.open

    @functools.wraps(shipped)
    def open_file(file: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return shipped(file, *args, **kwargs)
        except FileNotFoundError:
            [folder] = _folders
            if not (isinstance(file, str | Path) and (folder / file).is_file()):
                raise
        return shipped(folder / file, *args, **kwargs)

    builtins.open = io.open = open_file
