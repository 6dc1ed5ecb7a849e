"""Where a farm keeps its state."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from farm.errors import FarmError
from farm.locks import is_held

QUIET_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def from_environment(cls) -> "Home":
        return cls(Path(os.environ.get("FARM_HOME") or "~/.kernel-farm").expanduser().resolve())

    def create(self) -> "Home":
        try:
            self.sources.mkdir(parents=True, exist_ok=True)
            self.run.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise FarmError(f"cannot use {self.root} as FARM_HOME: {error.strerror}") from None
        return self

    def is_owned(self) -> bool:
        """By the recorder of a running farm."""
        return self.owner_lock.exists() and is_held(self.owner_lock)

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
    def mlflow_db(self) -> Path:
        return self.root / "mlflow.db"

    @property
    def address(self) -> Path:
        return self.run / "address"

    @property
    def run(self) -> Path:
        """Locks, the token and logs: nothing here is needed once the farm is down."""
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
