"""Keeps MLflow up with the journal. A process of its own, so that it can slow no verdict."""

import logging
import os
import threading
from typing import Any

import ray

PAUSE_S = 5
logger = logging.getLogger(__name__)


class Mirror:
    def __init__(self, recorder: Any) -> None:
        self._home = ray.get(recorder.home.remote())
        self._mirrored = -1  # How much had been written when MLflow last caught up.
        self._error: str | None = None
        self._asked = threading.Event()
        threading.Thread(target=self._follow, daemon=True).start()

    def status(self) -> dict[str, object]:
        self._asked.set()
        caught_up = self._mirrored == self._written()
        return {"mlflow_caught_up": caught_up, "mlflow_error": self._error}

    def prune(self, days: float, dry_run: bool) -> Any:
        from farm.tracking.prune import prune

        return prune(self._home, days, dry_run=dry_run)

    def _written(self) -> int:
        """Both files only grow."""
        files = (self._home.journal, self._home.rollbacks)
        return sum(path.stat().st_size for path in files if path.exists())

    def _follow(self) -> None:
        os.nice(10)
        from farm.tracking.mlflow.mirror import MlflowMirror  # Takes seconds to import.

        mirror = None
        while True:
            if (size := self._written()) != self._mirrored:
                try:
                    mirror = mirror or MlflowMirror(self._home)
                    mirror.catch_up()
                    self._mirrored, self._error = size, None
                except Exception as error:
                    logger.exception("MLflow is behind the journal")
                    mirror, self._error = None, f"{type(error).__name__}: {error}"[:500]
            self._asked.wait(PAUSE_S)
            self._asked.clear()
