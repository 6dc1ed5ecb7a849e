"""Starting the farm's own modules as child processes, beside a caller's packages."""

import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path

from farm.schema.errors import FarmError

_ROOT = Path(__file__).resolve().parents[2]
_COMMON_NAMES = ("actors", "serving")  # The farm's packages, whose names a caller's may have too.


def python_module(module: str) -> list[str]:
    return [sys.executable, "-P", "-m", module]


def hides_own_packages(folder: str) -> bool:
    """Whether this entry of an import path holds a caller's `actors` or `serving`."""
    specs = (PathFinder.find_spec(name, [folder]) for name in _COMMON_NAMES)
    return Path(folder).resolve() != _ROOT and any(spec and spec.origin for spec in specs)


def with_own_packages(path: list[str]) -> list[str]:
    """An import path on which the farm's packages come before a caller's of the same names."""
    for place, folder in enumerate(path):
        if hides_own_packages(folder):
            return [*path[:place], str(_ROOT), *path[place:]]
    return path


def child_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """The same variables, with a PYTHONPATH on which a child finds the farm's packages."""
    if path := environment.get("PYTHONPATH"):
        return {**environment, "PYTHONPATH": ":".join(with_own_packages(path.split(":")))}
    return dict(environment)


def last_line(text: str) -> str:
    """Why a child failed, from what it printed."""
    line = (text.strip().splitlines() or ["it printed nothing"])[-1]
    return line.removeprefix(f"{FarmError.__module__}.{FarmError.__name__}: ")
