"""A caller's link to the farm's actors."""

from abc import ABC, abstractmethod
from concurrent.futures import Future
from typing import Any

from farm.schema.errors import FarmError

DISPATCHER, RECORDER = "dispatcher", "recorder"  # The actors that a caller talks to.
STOPPED = "the farm has stopped, and will judge what it had accepted when it next starts"
CLOSED = "this Farm is closed"
# To an order: its record as JSON, why it can have none, or None if it must be sent again.
Answer = str | FarmError | None


class NotRunning(FarmError):
    """There is no farm, and the caller did not want one started."""


class Link(ABC):
    parses = False  # Whether its far end parses requests, so that a caller only reads them.

    @abstractmethod
    def send(self, actor: str, method: str, *arguments: Any) -> Future[Any]:
        """Calls a method of the actor of this name. Any failure is the future's FarmError."""

    @abstractmethod
    def close(self) -> None:
        """Also ends an embedded farm whose last caller this was."""

    def call(self, actor: str, method: str, *arguments: Any) -> Any:
        return self.send(actor, method, *arguments).result()
