"""This process's descendants, without reading every process of a busy machine each time."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

import psutil


class Descendants:
    """Make it before the first fork. A stranger never becomes a descendant, so it is read once."""

    def __init__(self) -> None:
        self._strangers = _listing()

    def find(self) -> list[psutil.Process]:
        listed = _listing()
        self._strangers = dict(listed.items() & self._strangers.items())
        children: defaultdict[int, list[psutil.Process]] = defaultdict(list)
        for pid in listed.keys() - self._strangers.keys():
            with contextlib.suppress(psutil.NoSuchProcess):
                process = psutil.Process(pid)
                children[process.ppid()].append(process)
        own = list(_take(children, [os.getpid()]))
        # One whose parent has just ended is below neither, and is read again next time.
        self._strangers |= {p.pid: listed[p.pid] for p in _take(children, [0, *self._strangers])}
        return own


def _listing() -> dict[int, int]:
    """Each process's inode, which tells it from an earlier one with the same id."""
    with os.scandir("/proc") as entries:
        return {int(entry.name): entry.inode() for entry in entries if entry.name.isdigit()}


def _take(
    children: dict[int, list[psutil.Process]], roots: Iterable[int]
) -> Iterator[psutil.Process]:
    parents = list(roots)
    while parents:
        for child in children.pop(parents.pop(), []):
            parents.append(child.pid)
            yield child
