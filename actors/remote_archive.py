"""A farm's archive, for callers that share no disk with it."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from actors.connection import Connection

if TYPE_CHECKING:
    from farm.tracking.archive import Archive


class _ThroughRecorder:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __getattr__(self, question: str) -> Callable[..., Any]:
        return partial(self._connection.call, self._connection.recorder.ask, question)


def remote_archive(connection: Connection) -> "Archive":
    return cast("Archive", _ThroughRecorder(connection))
