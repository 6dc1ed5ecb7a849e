"""Temporary folders that are cleared however their owner ends."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import IO

from farm.host.locks import has_owner, lock

_TENANCY = "kernel-farm.lock"


def new_scratch(parent: Path, prefix: str) -> tuple[Path, IO[str]]:
    """A new folder, and the lock that keeps it from `clear_abandoned`."""
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).resolve()
    tenancy = lock(unnamed := folder / "lock")
    unnamed.rename(folder / _TENANCY)  # So that nobody ever finds it free.
    return folder, tenancy


def clear_abandoned(parent: Path, prefix: str) -> None:
    """Removes this user's folders from `new_scratch` whose owners have gone."""
    for folder in parent.glob(f"{prefix}*"):
        with contextlib.suppress(OSError):
            if folder.lstat().st_uid == os.getuid() and _is_abandoned(folder):
                shutil.rmtree(folder)


def _is_abandoned(folder: Path) -> bool:
    if os.access(folder / _TENANCY, os.R_OK):
        return not has_owner(folder / _TENANCY)
    # A Ray worker that starts as its host dies makes the cleared folders again, with no file.
    remade = (folder / "ray/session_latest").is_symlink()
    return remade and all(path.is_dir() for path in folder.rglob("*"))
