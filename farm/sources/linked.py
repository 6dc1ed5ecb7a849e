"""Data that is too large to travel, so that a node reads it from the same path."""

import hashlib
from functools import lru_cache
from pathlib import Path

from farm.schema.errors import incomplete
from farm.sources.reading import Unreadable, read_bytes

MAX_GIB = 1  # Of one file.


def digest_of(path: Path) -> str:
    read_bytes(path, 0)  # It must be a regular file.
    status = path.stat()
    if status.st_size > MAX_GIB * 2**30:
        raise Unreadable(f"{path} is over the limit of {MAX_GIB} GiB")
    return _digest(path, status.st_size, status.st_ctime_ns)


@lru_cache(4096)
def _digest(path: Path, size: int, _changed: int) -> str:
    """A batch asks again for each of its candidates."""
    return hashlib.sha256(read_bytes(path, size)).hexdigest()


def read_linked(path: str, digest: str) -> bytes:
    try:
        if digest_of(Path(path)) != digest:
            raise Unreadable(f"{path} has changed since it was submitted")
        return read_bytes(Path(path), MAX_GIB * 2**30)
    except Unreadable as error:
        raise incomplete(f"the node that verifies it needs the task's files: {error}") from None
