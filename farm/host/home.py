"""Where a farm keeps its state."""

import contextlib
import errno
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from farm.host.locks import has_owner
from farm.schema.errors import FarmError

QUIET_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}
T = TypeVar("T")


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def from_environment(cls) -> "Home":
        return cls(Path(os.environ.get("FARM_HOME") or "~/.kernel-farm").expanduser().resolve())

    def create(self) -> "Home":
        """Makes it ready to be written, and private: it holds sources, and inputs' seeds.

        A folder that was there already may have other uses, so only the farm's entries change.
        """
        try:
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            for folder in (self.sources, self.run, self.index, self.root / "artifacts"):
                folder.mkdir(0o700, exist_ok=True)
                _make_private(folder)
            for file in (self.journal, self.inbox, self.mlflow_db):
                if not file.exists():  # Opening a database would drop this process's locks on it.
                    file.touch(0o600)
                _make_private(file)
            for log in self.root.glob("inbox.db-*"):  # SQLite keeps them if a farm is killed.
                with contextlib.suppress(FileNotFoundError):
                    _make_private(log)
        except OSError as error:
            where = "" if error.filename == str(self.root) else f"{error.filename}: "
            raise FarmError(
                f"cannot use {self.root} as FARM_HOME: {where}{error.strerror}"
            ) from None
        return self

    def is_owned(self) -> bool:
        """By the recorder of a running farm."""
        return has_owner(self.owner_lock)

    @property
    def owner_lock(self) -> Path:
        return self.run / "owner.lock"

    @property
    def journal(self) -> Path:
        return self.root / "telemetry.jsonl"

    @property
    def sources(self) -> Path:
        return self.root / "sources"

    @property
    def inbox(self) -> Path:
        return self.root / "inbox.db"

    @property
    def index(self) -> Path:
        return self.root / "index"

    @property
    def bounds(self) -> Path:
        return self.root / "bounds.json"

    @property
    def rollbacks(self) -> Path:
        return self.root / "rollbacks.json"

    @property
    def retirements(self) -> Path:
        return self.root / "retirements.json"

    @property
    def mlflow_db(self) -> Path:
        return self.root / "mlflow.db"

    @property
    def address(self) -> Path:
        return self.run / "address"

    @property
    def run(self) -> Path:
        """Locks, tokens and logs: no record needs anything here."""
        return self.root / "run"

    @property
    def tracking_uri(self) -> str:
        return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{quote(str(self.mlflow_db))}"

    @property
    def has_mlflow_server(self) -> bool:
        return self.tracking_uri.startswith(("http:", "https:"))

    def mlflow_environment(self) -> dict[str, str]:
        """For MLflow's own commands. The URI may hold a password, so it is no argument."""
        names = ("MLFLOW_TRACKING_URI", "MLFLOW_BACKEND_STORE_URI")
        return os.environ | QUIET_MLFLOW | dict.fromkeys(names, self.tracking_uri)


def kernel_caches() -> Path:
    """Engines read it, so it is outside FARM_HOME, which is hidden from them."""
    given = os.environ.get("FARM_KERNEL_CACHE") or "~/.cache/kernel-farm"
    return Path(given).expanduser().resolve()


def _make_private(path: Path) -> None:
    writable, mode = os.access(path, os.W_OK), path.stat().st_mode
    if not writable:
        raise OSError(errno.EACCES, "it is read-only", str(path))
    if mode & 0o077:
        with contextlib.suppress(PermissionError):  # Its owner has shared it on purpose.
            path.chmod(mode & ~0o077)


def read_stored(path: Path, parse: Callable[[bytes], T]) -> T:
    """One of the home's files. Raises FileNotFoundError if there is none."""
    try:
        return parse(path.read_bytes())
    except ValueError:
        raise FarmError(f"{path} is damaged: restore it, or move it away") from None
