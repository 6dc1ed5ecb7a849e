"""The one writer of the journal. It alone promotes."""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Callable
from typing import IO, Any, TypeVar

import ray

from farm.host.atomic import atomic_write
from farm.host.home import Home, read_stored
from farm.host.locks import lock
from farm.judge.job import Champion
from farm.schema.config import Bounds
from farm.schema.errors import FarmError
from farm.schema.record import Record
from farm.submit.request import SerializedRequest
from farm.tracking.archive import Archive
from farm.tracking.champions import ChampionKey
from farm.tracking.ledger import Ledger, Outcome

RETRY_S = 1
T = TypeVar("T")


class Recorder:
    def __init__(self) -> None:
        self._home = home = Home.from_environment().create()
        self._ownership = _own(home)
        address = ray.get_runtime_context().gcs_address
        # A restart must need no room on the disk.
        if not home.address.exists() or home.address.read_text() != address:
            home.address.write_text(address)
        self._writing = threading.Lock()
        self._ledger: Ledger | None = None
        self._disk_error: str | None = None

    def home(self) -> Home:
        return self._home

    def bounds(self, new: Bounds | None = None) -> Bounds:
        if new:
            with atomic_write(self._home.bounds) as draft:
                draft.write_text(new.model_dump_json())
        path = self._home.bounds
        return read_stored(path, Bounds.model_validate_json) if path.exists() else Bounds()

    def pending(self) -> list[SerializedRequest]:
        return self._with_ledger(lambda ledger: ledger.inbox.pending())

    def accept(self, arrivals: list[tuple[SerializedRequest, str | None]]) -> list[Record | int]:
        return self._with_ledger(lambda ledger: ledger.accept(arrivals))

    def record(self, outcomes: list[Outcome]) -> list[Record | None]:
        return self._with_ledger(lambda ledger: ledger.record(outcomes))

    def champion(self, title: ChampionKey) -> Champion | None:
        return self._with_ledger(lambda ledger: ledger.champions.current(title))

    def roll_back(self, record_id: str) -> None:
        self._with_ledger(lambda ledger: ledger.roll_back(record_id))

    def retire(self, record_id: str, reason: str) -> None:
        self._with_ledger(lambda ledger: ledger.retire(record_id, reason))

    def ask(self, question: str, *arguments: Any) -> Any:
        return getattr(Archive(self._home), question)(*arguments)

    def status(self) -> dict[str, object]:
        return {"home": str(self._home.root), "disk_error": self._disk_error}

    def _with_ledger(self, act: Callable[[Ledger], T]) -> T:
        """Waits out a full disk: nobody hears a verdict that has not been written."""
        with self._writing:
            while True:
                ledger, self._ledger = self._ledger, None
                try:
                    ledger = ledger or Ledger(self._home)
                    result = act(ledger)
                    self._ledger, self._disk_error = ledger, None
                    return result
                except (OSError, sqlite3.OperationalError) as error:
                    self._disk_error = str(error)
                    if ledger:
                        ledger.inbox.close()
                    time.sleep(RETRY_S)
                except sqlite3.DatabaseError as error:
                    raise FarmError(
                        f"{self._home.inbox} is damaged ({error}): move it away, and send again "
                        "the work that has no record"
                    ) from None


def _own(home: Home) -> IO[str]:
    """A caller holds the lock for a moment when it looks for a farm, as does a dying recorder."""
    for _ in range(50):
        with contextlib.suppress(BlockingIOError):
            return lock(home.owner_lock, wait=False)
        time.sleep(0.1)
    raise FarmError(f"a farm on another cluster is using {home.root}")
