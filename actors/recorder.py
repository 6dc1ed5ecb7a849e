"""The one writer of FARM_HOME. It alone promotes."""

import logging
import threading

import ray

from farm.errors import FarmError
from farm.home import Home
from farm.job import Champion
from farm.locks import lock
from farm.record import Record
from farm.source import Source
from farm.submission import Request
from farm.tracking.champions import Champions, Title
from farm.tracking.journal import Journal
from farm.tracking.replay import replay_request

RETRY_S = 10
logger = logging.getLogger(__name__)


class Recorder:
    def __init__(self, home: Home) -> None:
        self._home = home.create()
        try:
            self._ownership = lock(home.run / "owner.lock", wait=False)
        except BlockingIOError:
            raise FarmError(f"a farm on another cluster is using {home.root}") from None
        (home.run / "address").write_text(ray.get_runtime_context().gcs_address)
        self._journal = Journal(home)
        self._champions = Champions(self._journal)
        self._progress = threading.Condition()
        self._mirrored = -1  # The journal's size when MLflow last caught up.
        self._mlflow_error: str | None = None
        threading.Thread(target=self._follow, daemon=True).start()

    def champion(self, title: Title) -> Champion | None:
        return self._champions.current(title)

    def record(self, record: Record, sources: list[Source], won: bool) -> Record | None:
        """None, with nothing written, for a winner whose rival has since been beaten."""
        if won:
            if not self._champions.was_measured_against_current(record):
                return None
            record.verdict, record.promoted = "promoted", True
        self._journal.append(record, sources)
        self._champions.notice(record)
        with self._progress:
            self._progress.notify_all()
        return record

    def batch(self, batch_id: str) -> list[Record]:
        return self._journal.batch(batch_id)

    def replay(self, candidate_id: str, batch_id: str) -> tuple[Request, Record] | None:
        return replay_request(self._journal, candidate_id, batch_id)

    def status(self) -> dict[str, object]:
        return {
            "home": str(self._home.root),
            "mlflow_caught_up": self._mirrored == self._journal.size,
            "mlflow_error": self._mlflow_error,
        }

    def _follow(self) -> None:
        """MLflow trails the journal, so that it can neither slow a verdict nor lose one."""
        from farm.tracking.mlflow_mirror import MlflowMirror  # Takes seconds to import.

        mirror = None
        while True:
            size = self._journal.size
            try:
                mirror = mirror or MlflowMirror(self._home, self._journal)
                mirror.catch_up()
                self._mirrored, self._mlflow_error = size, None
            except Exception as error:
                logger.exception("MLflow is behind the journal")
                self._mlflow_error = f"{type(error).__name__}: {error}"[:500]
            with self._progress:
                if self._mlflow_error or self._journal.size == size:
                    self._progress.wait(RETRY_S if self._mlflow_error else None)
