"""A farm's archive, for callers that share no disk with it."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from farm.link.base import RECORDER, Link

if TYPE_CHECKING:
    from farm.tracking.archive import Archive


class _ThroughRecorder:
    def __init__(self, link: Link) -> None:
        self._link = link

    def __getattr__(self, question: str) -> Callable[..., Any]:
        return partial(self._link.call, RECORDER, "ask", question)


def remote_archive(link: Link) -> "Archive":
    return cast("Archive", _ThroughRecorder(link))
