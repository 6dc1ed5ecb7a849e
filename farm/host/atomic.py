"""Writing a file so that nobody ever reads half of it."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write(path: Path, *, durably: bool = False) -> Iterator[Path]:
    """What is written there then takes the file's place, unless writing it fails."""
    draft = path.with_suffix(f".{secrets.token_hex(4)}.part")
    try:
        yield draft
        if durably:
            with draft.open("rb") as file:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
