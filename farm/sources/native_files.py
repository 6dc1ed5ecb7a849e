"""The CUDA and C++ files beside a Python candidate that it builds."""

import ast
import os
import re
from collections.abc import Iterable
from pathlib import Path

from farm.sources.reading import MAX_BYTES, Unreadable, read_text
from farm.sources.source import parse

_NATIVE = re.compile(r"[\w./-]{1,200}\.(cu|cuh|cc|cpp|h|hpp|ptx)")
_FOLDER = re.compile(r"[\w-]{1,100}")
_INCLUDE = re.compile(r'^[ \t]*+#[ \t]*+include[ \t]*+"([^"\n]+)"', re.MULTILINE)


def native_files(python: Iterable[str], candidate: Path) -> dict[str, str]:
    """Those that its strings name, and their headers, by their paths from its folder."""
    nodes = (node for tree in filter(None, map(parse, python)) for node in ast.walk(tree))
    strings = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    pending = [name for text in strings for name in (text, *_INCLUDE.findall(text))]
    if not (pending := list(filter(_NATIVE.fullmatch, pending))):
        return {}
    home = candidate.parent
    named = (name for name in strings if _FOLDER.fullmatch(name) and (home / name).is_dir())
    folders = ["", *named]  # As in `here / "csrc" / "kernel.cu"`.
    found: dict[str, str] = {}
    while pending:
        wanted = pending.pop()
        for name in (os.path.normpath(Path(folder, wanted)) for folder in folders):
            if name in found or name.startswith(("..", "/")) or not os.path.isfile(home / name):
                continue
            found[name] = read_text(home / name, may_be_empty=True)
            for header in filter(_NATIVE.fullmatch, _INCLUDE.findall(found[name])):
                pending += [header, str(Path(name).parent / header)]
            if sum(map(len, found.values())) > MAX_BYTES:
                raise Unreadable(f"the C++ files beside {candidate} are over the limit of 1 MiB")
    return dict(sorted(found.items()))
