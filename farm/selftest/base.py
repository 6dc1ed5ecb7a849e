"""A check of the self-test, and what all of them share."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from farm.client import Farm
from farm.host.hardware import Hardware
from farm.sandbox.device_context import DeviceContext, DeviceContextOwner

T = TypeVar("T")
_PROFILE = {"competitive": False, "ncu": False, "deep": False, "track_all": False, "l3_rounds": 1}


class Failed(Exception):
    """What a check found in place of what should hold."""


class Skipped(Exception):
    """What this machine lacks for a check."""


def require(condition: object, found: object) -> None:
    if not condition:
        raise Failed(str(found))


class Rig:
    """One GPU, a farm on it, and the work that checks share. `resources` ends them all."""

    def __init__(self, hardware: Hardware, folder: Path, resources: ExitStack) -> None:
        self.hardware, self.folder, self.resources = hardware, folder, resources
        self._lock = threading.RLock()
        self._shared: dict[str, Future[Any]] = {}
        self.threads = resources.enter_context(ThreadPoolExecutor(128))

    def once(self, name: str, work: Callable[[], T]) -> Future[T]:
        """Begins it, unless it has been begun under that name and has not failed."""
        with self._lock:
            begun = self._shared.get(name)
            if not begun or (begun.done() and begun.exception()):
                self._shared[name] = self.threads.submit(work)
            return self._shared[name]

    def farm(self, profile: dict[str, Any] | None = None, **options: Any) -> Farm:
        """With a profile that promotes nothing, changed by `profile`."""

        def connect() -> Farm:
            self.once("farm", lambda: self.resources.enter_context(Farm("rl"))).result()
            path = self.written(_PROFILE | (profile or {}))
            device, name = self.hardware.device, self.hardware.name
            farm = Farm(path, device=device, hardware=name, fresh=True, **options)
            return self.resources.enter_context(farm)

        return self.once(f"farm {profile} {options}", connect).result()

    def written(self, config: dict[str, Any]) -> Path:
        with self._lock:
            path = self.folder / f"selftest-{len(list(self.folder.glob('*.yaml')))}.yaml"
            path.write_text(yaml.safe_dump(config))
        return path

    @property
    def device_context(self) -> DeviceContext:
        """For engines, which are run without the farm's exclusive lock."""

        def start() -> DeviceContext:
            owner = closing(DeviceContextOwner(self.hardware, []))
            return self.resources.enter_context(owner).device_context

        return self.once("device context", start).result()


@dataclass(frozen=True)
class Check:
    name: str
    claim: str
    run: Callable[[Rig], str]  # Returns what it saw. Raises Failed or Skipped.
    timed: bool = False  # It runs after the others, whose engines would disturb it.
