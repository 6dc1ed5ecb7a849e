"""A Ray of the farm's own, on loopback: python -m actors.embedded [--jobs]

It lives while it has callers or `farm up` has asked it to stay, and takes every process with it.
"""

import contextlib
import os
import shutil
import signal
import sys
import tempfile
import threading
from pathlib import Path

import psutil
import ray

from actors.launch import create_actors
from actors.names import NAMESPACE
from actors.rendezvous import Rendezvous
from actors.shutdown import stop_actors
from farm.home import Home
from farm.locks import lock
from farm.sandbox.confinement import adopt_orphans

POLL_S = 0.5
OBJECT_STORE_BYTES = 2**29  # Only sources and records pass through it.


def main(home: Home, *, jobs: bool) -> None:
    meeting = Rendezvous(home)
    asked_to_stop = threading.Event()
    adopt_orphans()
    starter = os.fdopen(os.dup(1), "w")  # It reads until this closes, so no child may inherit it.
    os.dup2(2, 1)
    # Everything temporary goes here, and a socket's path must be short.
    scratch = tempfile.mkdtemp(prefix="kf", dir="/tmp")
    os.environ["TMPDIR"] = scratch
    with lock(meeting.host_lock) as alive:
        alive.truncate(0)
        print(os.getpid(), file=alive, flush=True)
        try:
            context = ray.init(
                "local",
                namespace=NAMESPACE,
                include_dashboard=jobs,
                dashboard_port=int(os.environ.get("FARM_JOBS_PORT", 8265)) if jobs else None,
                log_to_driver=False,
                object_store_memory=OBJECT_STORE_BYTES,
                _temp_dir=f"{scratch}/ray",
            )
            # After Ray has set its own.
            signal.signal(signal.SIGTERM, lambda *_: asked_to_stop.set())
            create_actors()
            meeting.jobs_url.write_text(f"http://{context.dashboard_url}" if jobs else "")
            with starter:
                starter.write("ready")
            with contextlib.ExitStack() as held:
                while not asked_to_stop.wait(POLL_S) and not meeting.hold_if_abandoned(held):
                    _reap()
                stop_actors()
                _end_everything(home, Path(scratch))
        finally:
            _end_everything(home, Path(scratch))


def _reap() -> None:
    for child in psutil.Process().children():
        if child.status() == psutil.STATUS_ZOMBIE:
            child.wait()


def _end_everything(home: Home, scratch: Path) -> None:
    ray.shutdown()
    while processes := psutil.Process().children(recursive=True):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=1)
    if (logs := scratch / "ray/session_latest/logs").exists():
        shutil.rmtree(home.run / "logs", ignore_errors=True)
        shutil.move(logs, home.run / "logs")
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(Home.from_environment(), jobs="--jobs" in sys.argv)
