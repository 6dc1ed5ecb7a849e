"""Ends a whole farm under a live and an idle caller. Each must get FarmError, and connect again.

chaos.py runs it. As a program it is one caller: python scripts/outliving.py live|idle [ADDRESS]
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from local_cluster import BIN, LocalCluster

from actors.cluster.rendezvous import Rendezvous
from farm import Farm, FarmError
from farm.host.home import Home

ENDINGS = ("farm_down", "dead_host", "dead_head")
SILENCE_S = 75  # Ray ends a process 60 s after its cluster has gone.
TASK = Path(__file__).parents[1] / "examples/tasks/softmax.py"
BROKEN = "def f(:\n"


def call(*, live: bool, address: str | None) -> None:
    """A line on standard input says that a new farm may be started."""
    with Farm(profile="rl", address=address) as farm:
        print(farm.verify(BROKEN, TASK).verdict, flush=True)
        if not live:
            input()
        try:
            while True:
                farm.verify(BROKEN, TASK)
        except FarmError:
            print("FarmError", flush=True)
        if live:
            input()
    with Farm(profile="rl", address=address) as farm:
        print(farm.verify(BROKEN, TASK).verdict)


def callers_outlive(ending: str, folder: Path) -> bool:
    (folder := folder / ending).mkdir()
    home = folder / "home"
    if ending == "dead_head":
        with LocalCluster(folder, home) as cluster:
            cluster.add_node("a")
            end, restart = cluster.kill, lambda: cluster.start().add_node("a")
            return _outlive(ending, cluster.environment, [cluster.address], end, restart)
    environment = os.environ | {"FARM_HOME": str(home)}

    def end_embedded() -> None:
        if ending == "farm_down":
            subprocess.run([BIN / "farm", "down"], env=environment, check=True)
        elif host := Rendezvous(Home(home)).host():
            host.kill()

    return _outlive(ending, environment, [], end_embedded, lambda: None)


def _outlive(
    name: str,
    environment: Mapping[str, str],
    address: list[str],
    end: Callable[[], object],
    restart: Callable[[], object],
) -> bool:
    callers = {
        kind: subprocess.Popen(
            [sys.executable, __file__, kind, *address],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            text=True,
        )
        for kind in ("live", "idle")
    }
    try:
        for caller in callers.values():
            assert caller.stdout and caller.stdout.readline() == "rejected\n"
        end()
        time.sleep(SILENCE_S)
        restart()
        said = {kind: caller.communicate("\n", 300)[0].split() for kind, caller in callers.items()}
    finally:
        for caller in callers.values():
            caller.kill()
    print(f"{name}: {said}", flush=True)
    return all(words == ["FarmError", "rejected"] for words in said.values())


if __name__ == "__main__":
    call(live=sys.argv[1] == "live", address=next(iter(sys.argv[2:]), None))
