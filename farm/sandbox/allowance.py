"""Time that a runner spends off its budget, such as on importing a library.

The runner marks each start and end with one byte on its wire, and the judge times what lies
between. A candidate could send those bytes too, so each budget allows only so much of this time.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType

from farm.patching import Target
from farm.patching.stdlib import LOAD_MODULE
from farm.sources.source import FOLDER

ALLOWANCE_S = 240  # Under a profile's `stall_s`, past which a device is taken to be wedged.
PAUSE, RESUME = b"\x01", b"\x02"  # JSON holds neither.


class _Pauses:
    """Counts those that are open, as they nest and several threads have them."""

    def __init__(self, wire: int) -> None:
        self._wire, self._open, self._lock = wire, 0, threading.RLock()

    def change(self, step: int) -> None:
        with self._lock:
            before, self._open = self._open, self._open + step
            if not (before and self._open):
                os.write(self._wire, PAUSE if self._open else RESUME)


_by_process: dict[int, _Pauses] = {}  # A runner's forks say nothing.


@contextlib.contextmanager
def off_budget() -> Iterator[None]:
    """Pauses the budget. Outside a runner it does nothing."""
    with contextlib.ExitStack() as stack:
        if pauses := _by_process.get(os.getpid()):
            pauses.change(1)
            stack.callback(pauses.change, -1)
        yield


def exempt(build: Target) -> None:
    """L1 cannot reach every build, and a large one takes longer than L2's whole budget."""
    build.replace(off_budget()(build.get()))


def install(wire: int) -> None:
    """Puts every import of a library off the budget, whoever asks for it and whenever."""
    _by_process[os.getpid()] = _Pauses(wire)
    shipped = LOAD_MODULE.get()

    def load(spec: ModuleSpec) -> ModuleType:
        with off_budget() if _is_library(spec) else contextlib.nullcontext():
            return shipped(spec)

    LOAD_MODULE.replace(load)


def _is_library(spec: ModuleSpec) -> bool:
    """Any installed module, and any package, even one that came with the candidate."""
    if spec.parent:
        return spec.name.partition(".")[0] != FOLDER
    return (spec.origin or "").startswith((sys.prefix, sys.base_prefix))
