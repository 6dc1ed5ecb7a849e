"""What a verdict depends on beyond its sources: the installed modules, and the files a task reads.

Each is a path on the node that judges, with a stamp that changes when it does.
"""

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from farm.tasks import TaskSource

Stamps = dict[str, str | None]  # None for a path with nothing at it.
_QUOTED_PATH = re.compile(r"""["'](/[^"'\n]{1,4096})["']""")
_NO_TASKS_DATA = ("/proc/", "/sys/", "/dev/", f"{sys.prefix}/lib", f"{Path(__file__).parents[1]}/")
_watched: list[Stamps] = []


def known_of(task: TaskSource) -> Stamps:
    """Python's path, and the files that the task names, which native code may read unseen."""
    named = _QUOTED_PATH.findall(task.source.text) if task.source else []
    files = [path for path in named if _may_be_data(path) and not os.path.isdir(path)]  # noqa: PTH112
    return {path: _stamp(path) for path in [*filter(os.path.isabs, sys.path), *files]}


@contextmanager
def watching(task: TaskSource) -> Iterator[Stamps]:
    """Adds whatever this process reads or lists meanwhile, less its temporary files."""
    _install_hook()
    _watched.append(stamps := known_of(task))
    try:
        yield stamps
    finally:
        _watched.pop()
        for path in [path for path, stamp in stamps.items() if stamp and not _stamp(path)]:
            del stamps[path]


def are_current(each: list[Stamps]) -> list[bool]:
    now = cache(_stamp)
    return [all(now(path) == stamp for path, stamp in stamps.items()) for stamps in each]


def digest_of(stamps: Stamps) -> str:
    return hashlib.sha256(repr(sorted(filter(None, stamps.values()))).encode()).hexdigest()


def _stamp(path: str) -> str | None:
    """A folder goes by the names in it, which for installed packages hold their versions."""
    try:
        if not Path(path).is_dir():
            status = Path(path).stat()
            return f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
        names = [name for name in os.listdir(path) if not name.startswith((".", "__pycache__"))]  # noqa: PTH208
    except (OSError, ValueError):
        return None
    return hashlib.sha256(repr(sorted(names)).encode()).hexdigest()


def _may_be_data(path: str) -> bool:
    return not path.startswith(_NO_TASKS_DATA)


@cache
def _install_hook() -> None:
    sys.addaudithook(_notice)


def _notice(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watched or event not in ("open", "os.listdir", "os.scandir"):
        return
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT)  # As locks do.
    imports = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
    if isinstance(arguments[0], str | bytes | os.PathLike) and not (writes or imports):
        path, stamps = os.path.abspath(os.fsdecode(arguments[0])), _watched[-1]
        if _may_be_data(path) and path not in stamps:
            stamps[path] = None  # Stamping a folder lists it, which comes back here.
            stamps[path] = _stamp(path)
