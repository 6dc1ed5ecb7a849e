"""Watching torch's ops in every thread. A dispatch mode holds only in the one that enters it."""

from collections.abc import Callable
from typing import Any

from torch.utils._python_dispatch import _pop_mode, _push_mode

from farm.patching.stdlib import START_THREAD, THREADING_START_THREAD
from farm.tasks.dispatch import OpMode


class _Forwarding(OpMode):
    def __init__(self, current: Callable[[], OpMode | None]) -> None:
        super().__init__()
        self._current = current

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        watch = self._current()
        return watch.run(func, args, kwargs) if watch else func(*args, **kwargs)


def install(current: Callable[[], OpMode | None]) -> None:
    """Each new thread hands its ops to whichever watch is `current`, as a pool outlives a call."""
    start = START_THREAD.get()

    def start_watched(function: Callable[..., Any], args: Any, kwargs: Any = None) -> int:
        def watched() -> None:
            _push_mode(_Forwarding(current))
            try:
                function(*args, **(kwargs or {}))
            finally:
                _pop_mode()

        return start(watched, ())

    START_THREAD.replace(start_watched)
    THREADING_START_THREAD.replace(start_watched)
