"""What a device of this machine's farm spends its time on, by sampling the locks that share it."""

import threading
from collections import Counter
from pathlib import Path
from typing import Self

import psutil

from farm.home import Home
from farm.locks import is_held, lock

EVERY_S = 0.01


def activity(private: Path) -> str:
    try:
        lock(private / "device", shared=True, wait=False).close()
    except BlockingIOError:
        return "with one candidate alone"
    if not is_held(private / "device"):
        return "unused"
    return "being cleared for one" if is_held(private / "turnstile") else "shared"


class Timeline:
    def __init__(self) -> None:
        self._samples: Counter[str] = Counter()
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
        return f"the device: {', '.join(shares)}; the cores: {self._busy_cores:.0f}% busy"

    def _sample(self) -> None:
        private = None
        while not self._ended.wait(EVERY_S if private else 0.5):
            if private := private or _private_folder():
                self._samples[activity(private)] += 1


def _private_folder() -> Path | None:
    """A device's zygote is told to hide it, with the farm's home."""
    home = str(Home.from_environment().root)
    for process in psutil.process_iter(["cmdline"]):
        if "farm.sandbox.zygote" in (words := process.info["cmdline"] or []) and home in words:
            return Path(words[words.index(home) - 1])
    return None
