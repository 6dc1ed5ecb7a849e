"""Where a farm keeps its state."""

import os
from dataclasses import dataclass
from pathlib import Path

from farm.errors import FarmError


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

    @property
    def journal(self) -> Path:
        return self.root / "telemetry.jsonl"

    @property
    def sources(self) -> Path:
        return self.root / "sources"

    @property
    def run(self) -> Path:
        """Locks, the token and logs: nothing here is needed once the farm is down."""
        return self.root / "run"

    @property
    def tracking_uri(self) -> str:
        return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{self.root}/mlflow.db"
