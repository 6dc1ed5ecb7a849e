"""A candidate's file with the modules and packages beside it, which win over installed ones.

A checkout of an installed package travels as its differences: most of vLLM's gigabyte is the
same on every node, so those files are only named.
"""

import filecmp
import os
import re
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from sysconfig import get_path

from farm.schema.errors import incomplete
from farm.sources.native_files import native_files
from farm.sources.reading import MAX_BYTES, Unreadable, as_text, read_bytes, read_text
from farm.sources.source import NEVER_REPLACED, Source, imported_modules
from farm.sources.unchanged import Unchanged

MAX_MIB, MAX_FILES = 64, 20_000
_SAMPLE_BYTES = 2**12
# A package's thousands of files would take a minute to parse.
_IMPORT = re.compile(r"^[ \t]*+(?:from +(\w+)|import +([\w., ]+))", re.MULTILINE)


def with_neighbours(text: str, path: Path) -> Source:
    """`text` is the code in the file at `path`."""
    helpers, packages = {}, _Packages(path)
    pending, seen = imported_modules(text), set(NEVER_REPLACED)
    while pending:
        if (name := pending.pop().partition(".")[0]) in seen or not name:
            continue
        seen.add(name)
        folder, module = path.with_name(name), path.with_name(f"{name}.py")
        if os.path.isfile(folder / "__init__.py"):
            pending += packages.add(folder)
        elif os.path.isfile(module) and not (module == path and _installed(name)):
            helpers[name] = read_text(module, may_be_empty=True)
            pending += imported_modules(helpers[name])
            if len(text) + sum(map(len, helpers.values())) > MAX_BYTES:
                raise Unreadable(f"{path} and its helper modules are over the limit of 1 MiB")
        elif os.path.isdir(folder) and not _installed(name):  # noqa: PTH112 (a name may be long)
            pending += packages.add(folder)
    return Source(
        text=text,
        helpers=dict(sorted(helpers.items())),
        files=native_files([text, *helpers.values()], path),
        packages=dict(sorted(packages.texts.items())),
        unchanged=Unchanged.of(packages.unchanged) if packages.unchanged else None,
    )


def _installed(name: str) -> bool:
    return PathFinder.find_spec(name, [get_path("purelib")]) is not None


class _Packages:
    def __init__(self, candidate: Path) -> None:
        self._candidate = candidate
        self.texts: dict[str, str] = {}
        self.unchanged: list[str] = []
        self._count, self._room = 0, MAX_MIB * 2**20

    def add(self, folder: Path) -> list[str]:
        """Returns the names that its changed modules seem to import."""
        names = []
        for file in self._files_in(folder):
            name = str(file.relative_to(folder.parent))
            installed = Path(get_path("purelib"), name)
            if _are_the_same(file, installed):
                self.unchanged.append(name)
            elif file.suffix == ".so":
                raise incomplete(
                    f"{name} is compiled code that is not installed, and only text travels: "
                    "install it on every node or, for vLLM, submit its wheel"
                )
            elif (text := self._text_of(file)) is not None:
                self.texts[name] = text
                found = _IMPORT.findall(text) if file.suffix == ".py" else []
                names += [n for pair in found for n in "".join(pair).replace(",", " ").split()]
        return names

    def _files_in(self, folder: Path) -> Iterator[Path]:
        for parent, folders, names in os.walk(folder, followlinks=True):
            folders[:] = filter(_is_wanted, folders)
            self._count += len(folders) + len(names)
            if self._count > MAX_FILES:
                raise self._too_large(f"{MAX_FILES:,} files")
            files = (Path(parent, name) for name in filter(_is_wanted, names))
            yield from filter(os.path.isfile, files)

    def _text_of(self, file: Path) -> str | None:
        """None for binary data, which need not be small."""
        if b"\0" in read_bytes(file, _SAMPLE_BYTES):
            return None
        data = read_bytes(file, self._room + 1)
        self._room -= len(data)
        if self._room < 0:
            raise self._too_large(f"{MAX_MIB} MiB")
        try:
            return as_text(data, str(file))
        except Unreadable:
            return None

    def _too_large(self, limit: str) -> Unreadable:
        return Unreadable(f"the packages beside {self._candidate} are over the limit of {limit}")


def _is_wanted(name: str) -> bool:
    return name.isprintable() and not name.startswith(".") and name != "__pycache__"


def _are_the_same(file: Path, installed: Path) -> bool:
    try:
        return file.samefile(installed) or filecmp.cmp(file, installed, shallow=False)
    except OSError:
        return False
