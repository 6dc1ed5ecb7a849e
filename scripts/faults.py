"""What goes wrong on a cluster, done to a LocalCluster's own processes and file systems."""

import contextlib
import random
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import psutil
from local_cluster import LocalCluster

from actors.cluster.environment import environment_with

WORKERS = ("a", "b")
PATIENCE_S = 240
T = TypeVar("T")


def wait_for(what: str, look: Callable[[], T | None], seconds: float = PATIENCE_S) -> T:
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.2)
    return found


class Faults:
    """Each method makes one fault, sees that it has bitten, and takes its cause away."""

    def __init__(self, cluster: LocalCluster, home: Path, seed: int) -> None:
        self._cluster, self._home, self._random = cluster, home, random.Random(seed)

    def dead_runner(self) -> None:
        def runners() -> list[psutil.Process]:
            forks = {process.pid: process for process in self._cluster.titled("sandbox.zygote")}
            with contextlib.suppress(psutil.NoSuchProcess):
                supervisors = {pid for pid, process in forks.items() if process.ppid() in forks}
                return [process for process in forks.values() if process.ppid() in supervisors]
            return []

        self._kill("a runner", runners)

    def dead_zygote(self) -> None:
        self._kill("a zygote", lambda: self._cluster.titled("sandbox.zygote")[:1])

    def dead_judge(self) -> None:
        self._kill_titled("ray::JudgeActor.call")

    def dead_compile_pool(self) -> None:
        self._kill_titled("ray::CompilePool")

    def dead_bench_pool(self) -> None:
        self._kill_titled("ray::BenchPool")

    def dead_dispatcher(self) -> None:
        self._kill_titled("ray::Dispatcher")

    def dead_recorder(self) -> None:
        self._kill_titled("ray::Recorder")

    def dead_mirror(self) -> None:
        self._kill_titled("ray::Mirror")

    def dead_engine(self) -> None:
        self._kill_titled("VLLM::EngineCore")

    def dead_node(self) -> None:
        self._cluster.kill_node(name := self._random.choice(WORKERS))
        self._cluster.add_node(name)

    def wedged_device(self) -> None:
        """To its pool, a stopped judge is one that waits for ever on its GPU."""
        judge = wait_for("a busy judge", lambda: self._cluster.titled("ray::JudgeActor.call"))[0]
        judge.suspend()
        wait_for("the pool to kill its wedged judge", lambda: not judge.is_running())

    def failed_canary(self) -> None:
        """A node whose scratch disk is full can run no candidate, and so no canary."""
        with _filled(self._cluster.folder / self._random.choice(WORKERS)):
            self._until("a device to leave service", lambda s: "out of service" in _states(s))
        self._until("its return", lambda status: _states(status) == {"in service"})

    def full_disk(self) -> None:
        with _filled(self._home):
            self._until("the recorder to meet the full disk", lambda status: status["disk_error"])

    def mlflow_outage(self) -> None:
        with contextlib.closing(sqlite3.connect(self._home / "mlflow.db", PATIENCE_S)) as database:
            database.execute("BEGIN EXCLUSIVE")
            self._until("the mirror to meet the outage", lambda status: status["mlflow_error"])

    def farm_restart(self) -> None:
        for command in ("down", "up"):
            self._cluster.run(
                "farm", command, "--address", self._cluster.address
            ).check_returncode()

    def status(self) -> dict[str, Any]:
        """The first connection stays open, which makes the later ones quick."""
        with environment_with(self._cluster.environment):
            from actors.client.connection import Connection  # Ray reads its settings on import.

            return Connection(self._cluster.address, start=False).status()

    def _until(self, what: str, holds: Callable[[dict[str, Any]], object]) -> None:
        wait_for(what, lambda: holds(self.status()))

    def _kill_titled(self, title: str) -> None:
        self._kill(title, lambda: self._cluster.titled(title))

    def _kill(self, what: str, find: Callable[[], list[psutil.Process]]) -> None:
        while True:
            with contextlib.suppress(psutil.NoSuchProcess):
                return self._random.choice(wait_for(what, find)).kill()


def _states(status: dict[str, Any]) -> set[str]:
    return {device["state"] for device in status["devices"]}


@contextlib.contextmanager
def _filled(folder: Path) -> Iterator[None]:
    if not folder.is_mount():
        raise RuntimeError(f"{folder} is not a small file system of its own")
    with (
        (filler := folder / "filler").open("wb", buffering=0) as file,
        contextlib.suppress(OSError),
    ):
        while file.write(bytes(2**20)):
            pass
    try:
        yield
    finally:
        filler.unlink()
