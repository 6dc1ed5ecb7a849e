"""File locks, which the kernel releases however their holder ends."""

import contextlib
import fcntl
import time
from pathlib import Path
from typing import IO

POLL_S = 0.005


def lock(path: Path, *, shared: bool = False, wait: bool = True) -> IO[str]:
    """Closing the file releases the lock. Without `wait`, a held lock is BlockingIOError."""
    file = path.open("a+")
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(file, mode if wait else mode | fcntl.LOCK_NB)
    except BaseException:
        file.close()
        raise
    return file


def turnstile_of(path: Path) -> Path:
    return path.with_suffix(".turnstile")


def lock_in_turn(path: Path, *, shared: bool) -> IO[str]:
    """Whoever waits to have it alone holds up those who come later, and so is never starved."""
    with lock(turnstile_of(path)):
        return lock(path, shared=shared)


def lock_one_of(path: Path, places: int) -> IO[str]:
    """At most so many hold it at once. Only the first in the queue looks for a free place."""
    with lock(turnstile_of(path)):
        while True:
            for place in range(places):
                with contextlib.suppress(BlockingIOError):
                    return lock(path.with_suffix(f".{place}"), wait=False)
            time.sleep(POLL_S)


def is_held(path: Path) -> bool:
    try:
        lock(path, wait=False).close()
    except BlockingIOError:
        return True
    return False


def has_owner(path: Path) -> bool:
    """Whether somebody holds it alone. It needs no right to write. No, if it cannot be read."""
    try:
        with (
            contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError),
            path.open() as file,
        ):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
