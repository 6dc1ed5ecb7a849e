"""What this machine's farm spends a device's time on, by sampling its locks, and its memory."""

import threading
import time
from collections import Counter
from pathlib import Path
from typing import Self

import numpy as np
import psutil

from farm.host import hardware
from farm.host.home import Home
from farm.host.locks import is_held, lock, turnstile_of

EVERY_S = 0.01
MEMORY_EVERY_S = 0.5
PARTS = 10


def activity(private: Path) -> str:
    try:
        lock(private / "device", shared=True, wait=False).close()
    except BlockingIOError:
        return "with one candidate alone"
    if not is_held(private / "device"):
        return "unused"
    return "being cleared for one" if is_held(turnstile_of(private / "device")) else "shared"


class Timeline:
    def __init__(self) -> None:
        self._samples: Counter[str] = Counter()
        self._devices = [hardware.this_cpu()]
        if Path("/dev/nvidiactl").exists():
            self._devices.append(hardware.gpu("0"))
        self._used_gib: list[list[float]] = []  # By anything on the machine.
        self._ended = threading.Event()
        self._sampler = threading.Thread(target=self._sample)

    def __enter__(self) -> Self:
        psutil.cpu_percent()
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._busy_cores = psutil.cpu_percent()
        self._ended.set()
        self._sampler.join()

    def __str__(self) -> str:
        total = self._samples.total()
        shares = (f"{count / total:.0%} {name}" for name, count in self._samples.most_common())
        lines = [f"the device: {', '.join(shares)}; the cores: {self._busy_cores:.0f}% busy"]
        for device, used in zip(self._devices, np.transpose(self._used_gib), strict=False):
            peaks = (f"{part.max():.1f}" for part in np.array_split(used, PARTS) if part.size)
            lines.append(f"most GiB used in each tenth, {device.name}: {' '.join(peaks)}")
        return "\n".join(lines)

    def _sample(self) -> None:
        private, weighed_at = None, 0.0
        while not self._ended.wait(EVERY_S if private else 0.5):
            if private := private or _private_folder():
                self._samples[activity(private)] += 1
            if time.monotonic() > weighed_at + MEMORY_EVERY_S:
                weighed_at = time.monotonic()
                used = (one.memory_bytes - hardware.free_bytes(one) for one in self._devices)
                self._used_gib.append([size / 2**30 for size in used])


def _private_folder() -> Path | None:
    """A device's zygote is told to hide it, with the farm's home."""
    home = str(Home.from_environment().root)
    for process in psutil.process_iter(["cmdline"]):
        if "farm.sandbox.zygote" in (words := process.info["cmdline"] or []) and home in words:
            return Path(words[words.index(home) - 1])
    return None
