"""File locks, which the kernel releases however their holder ends."""

import fcntl
from pathlib import Path
from typing import IO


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


def is_held(path: Path) -> bool:
    try:
        lock(path, wait=False).close()
    except BlockingIOError:
        return True
    return False
