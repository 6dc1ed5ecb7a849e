"""Python source as it travels: by value, with the helper modules that it imports."""

import ast
import hashlib
import json
import operator
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib.metadata import packages_distributions
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from farm.sources.reading import MAX_BYTES, Unreadable, read_text
from farm.sources.unchanged import Unchanged
from farm.sources.wheels import Wheel

MAIN = "_candidate.py"
FOLDER = "_solution"  # Of the author's files, where the main file is the farm's.
OVERLAY, UNPACKED = "_vllm.json", "_vllm"  # A patch's files, and a wheel's.
TARGET = "_target"  # A file that names the one architecture that a source was written for.
NEVER_REPLACED = sys.stdlib_module_names | {"torch", "triton", "farm"}  # By a neighbour.
# Deep nesting exhausts the parser in the last two ways.
PARSE_ERRORS = (SyntaxError, ValueError, MemoryError, RecursionError)
_IMPORTERS = ("import_module", "__import__")
_PARSER = threading.Lock()


class Source(BaseModel):
    model_config = ConfigDict(frozen=True)
    text: str
    helpers: dict[str, str] = {}  # By module name.
    files: dict[str, str] = {}  # In any language, by relative path.
    overlay: dict[str, str | None] = {}  # vLLM's files as a patch among `files` leaves them.
    wheel: Wheel | None = None  # The whole of another vLLM. One of `files` names it too.
    # Packages that were beside it, which are its libraries: their files by path, less those that
    # are as in an installed one.
    packages: dict[str, str] = Field(default={}, exclude_if=operator.not_)
    unchanged: Unchanged | None = Field(default=None, exclude_if=operator.not_)
    # Where a task's large files are, by the names under which its text has their hashes.
    linked: dict[str, str] = Field(default={}, exclude_if=operator.not_)

    @property
    def changes_vllm(self) -> bool:
        return bool(self.overlay or self.wheel)

    @property
    def target(self) -> str | None:
        return self.files.get(TARGET)

    @property
    def by_path(self) -> dict[str, str]:
        helpers = {f"{name}.py": text for name, text in self.helpers.items()}
        return {MAIN: self.text, **helpers, **self.files}

    @property
    def python(self) -> dict[str, str]:
        return {path: text for path, text in self.by_path.items() if path.endswith(".py")}

    @property
    def own_modules(self) -> set[str]:
        """The top-level names of what it brings."""
        paths = [path.removeprefix(f"{FOLDER}/") for path in self.by_path]
        paths += [*self.packages, *(self.unchanged.paths if self.unchanged else [])]
        return {path.partition("/")[0].removesuffix(".py") for path in paths} - NEVER_REPLACED

    @property
    def libraries(self) -> list[str]:
        """The modules that it imports and does not bring."""
        names = (name for text in self.python.values() for name in imported_modules(text))
        own = self.own_modules
        return [name for name in names if name.partition(".")[0] not in own]

    @property
    def authored(self) -> dict[str, str]:
        """Less what the farm added in order to call it."""
        own = {path: text for path, text in self.files.items() if path.startswith(f"{FOLDER}/")}
        return own or self.by_path

    @property
    def sha256(self) -> str:
        """That of the text alone, when there is nothing else."""
        rest = sorted((self.helpers | self.files | self.overlay | self.packages).items())
        rest += [("", self.unchanged.model_dump_json())] if self.unchanged else []
        whole = self.text + "".join(f"\0{name}\0{text}" for name, text in rest)
        return hashlib.sha256(whole.encode()).hexdigest()

    @classmethod
    def with_helpers(cls, text: str, path: Path) -> "Source":
        """For a task, which runs in a judge, where nothing may replace an installed module."""
        found = neighbours(path, text, _imported_files, "helper modules", unless=_is_installed)
        return cls(
            text=text, helpers={name.removesuffix(".py"): helper for name, helper in found.items()}
        )

    def write(self, folder: Path) -> None:
        for path, text in (self.by_path | self.packages).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, "utf-8")
        if self.unchanged:
            self.unchanged.write(folder)
        if self.overlay:
            (folder / OVERLAY).write_text(json.dumps(self.overlay))
        if self.wheel:
            self.wheel.unpack(folder / UNPACKED)


def in_file(path: str, words: str) -> str:
    """The main file's name is the farm's, and would mean nothing to its author."""
    return words if path == MAIN else f"{path}, {words}"


def at_line(path: str, number: object, line: str | None) -> str:
    return in_file(path, f"line {number}: {(line or '').strip()[:200]}")


@contextmanager
def parsing() -> Iterator[None]:
    """`ast.parse` in some Pythons, and `catch_warnings` in all, are unsafe among threads."""
    with _PARSER, warnings.catch_warnings(action="ignore"):
        yield


def tree_of(text: str) -> ast.Module:
    with parsing():
        return ast.parse(text)


@lru_cache(maxsize=8)
def parse(text: str) -> ast.Module | None:
    try:
        return tree_of(text)
    except PARSE_ERRORS:
        return None


def imported_modules(text: str) -> list[str]:
    """Dotted names of what the text imports anywhere, or seems to if it does not parse."""
    if not (tree := parse(text)):
        return re.findall(r"^(?:import|from) ([\w.]+)", text, re.MULTILINE)
    modules = []
    for node in ast.walk(tree):
        match node:
            case ast.Import(aliases):
                modules += [alias.name for alias in aliases]
            case ast.ImportFrom(str(module)):
                modules.append(module)
            case ast.Call(
                ast.Name(called) | ast.Attribute(_, called), [ast.Constant(str(name)), *_]
            ):
                if called in _IMPORTERS and re.fullmatch(r"\w[\w.-]*", name):
                    modules.append(name)
    return modules


def neighbours(
    path: Path,
    text: str,
    named_in: Callable[[str], list[str]],
    kind: str,
    unless: Callable[[str], bool],
) -> dict[str, str]:
    """The files beside `path` that its text names, and that those name, by their names."""
    found: dict[str, str] = {}
    pending = [text]
    while pending:
        for name in set(named_in(pending.pop())) - found.keys():
            if os.path.isfile(file := path.with_name(name)) and not unless(name):
                found[name] = read_text(file, may_be_empty=True)
                pending.append(found[name])
        if len(text) + sum(map(len, found.values())) > MAX_BYTES:
            raise Unreadable(f"{path} and its {kind} are over the limit of 1 MiB")
    return dict(sorted(found.items()))


def _imported_files(text: str) -> list[str]:
    return [f"{module.partition('.')[0]}.py" for module in imported_modules(text)]


def _is_installed(file: str) -> bool:
    return file.removesuffix(".py") in _installed()


@cache
def _installed() -> frozenset[str]:
    return sys.stdlib_module_names | set(packages_distributions())
