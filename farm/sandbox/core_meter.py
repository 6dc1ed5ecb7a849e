"""How much of the time that passes is some processes' own, on a machine that is busy."""

import contextlib
import io
import os
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    queued_s: float = 0.0  # Spent waiting for a core.
    ran_s: float = 0.0  # What the work done would take on all the cores.

    def own_s(self, earlier: "Usage", elapsed_s: float) -> float:
        """A hang on a hundred threads makes its own queue, which must not stretch its budget."""
        unqueued_s = elapsed_s - (self.queued_s - earlier.queued_s)
        return max(unqueued_s, self.ran_s - earlier.ran_s)


class CoreMeter:
    def __init__(self) -> None:
        self.usage = Usage()
        self._cores = len(os.sched_getaffinity(0))
        self._threads: dict[str, tuple[int, int]] = {}

    def read(self, pids: Iterable[int]) -> None:
        """Every thread counts: while kernels compile in parallel, the main one only sleeps."""
        earlier, self._threads = self._threads, {}
        for pid in pids:
            with contextlib.suppress(OSError):
                self._threads |= _nanoseconds(pid)
        ran = queued = 0
        for thread, (run, delay) in self._threads.items():
            run_before, delay_before = earlier.get(thread, (0, 0))
            ran, queued = ran + run - run_before, max(queued, delay - delay_before)
        self.usage = Usage(
            self.usage.queued_s + queued / 1e9, self.usage.ran_s + ran / 1e9 / self._cores
        )


def _nanoseconds(pid: int) -> dict[str, tuple[int, int]]:
    """Each thread's time on a core, and in the queue for one."""
    threads = {}
    for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208 (twice for each request)
        path = f"/proc/{pid}/task/{thread}/schedstat"
        with contextlib.suppress(OSError), io.FileIO(path) as file:
            run, delay, _ = file.read(128).split()
            threads[thread] = int(run), int(delay)
    return threads
