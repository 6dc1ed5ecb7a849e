"""A Ray of the farm's own, on loopback: python -m actors.cluster.embedded [--jobs]

It lives while it has callers or `farm up` has asked it to stay, and takes every process with it.
"""

import contextlib
import os
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path

import psutil
import ray
from ray._private import ray_constants, worker
from ray.exceptions import RayError

from actors.cluster.launch import create_actors
from actors.cluster.names import NAMESPACE
from actors.cluster.rendezvous import HOST_SCRATCH, Rendezvous
from actors.cluster.shutdown import PATIENCE_S, stop_actors
from farm.host.home import Home
from farm.host.locks import lock
from farm.host.scratch import clear_abandoned, new_scratch
from farm.sandbox.confinement import adopt_orphans

POLL_S = 0.5
OBJECT_STORE_BYTES = 2**29  # Only sources and records pass through it.


def main(home: Home, *, jobs: bool) -> None:
    meeting = Rendezvous(home)
    asked_to_stop = threading.Event()
    adopt_orphans()
    starter = os.fdopen(os.dup(1), "w")  # It reads until this closes, so no child may inherit it.
    os.dup2(2, 1)
    scratch, tenancy = new_scratch(*HOST_SCRATCH)
    os.environ["TMPDIR"] = str(scratch)
    with tenancy, lock(meeting.host_lock) as alive:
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
            meeting.host_address.write_text(ray.get_runtime_context().gcs_address)
            create_actors()
            # Only now, as a killed host's last workers make its folders again while they start.
            clear_abandoned(*HOST_SCRATCH)
            meeting.jobs_url.write_text(f"http://{context.dashboard_url}" if jobs else "")
            with starter:
                starter.write("ready")
            with contextlib.ExitStack() as held:
                while not asked_to_stop.wait(POLL_S) and not meeting.hold_if_abandoned(held):
                    if _has_died(ray_constants.PROCESS_TYPE_GCS_SERVER):
                        break
                    _reap()
                if _ray_works():
                    stop_actors()
                else:
                    print("Ray has died or does not answer, so the farm ends", file=sys.stderr)
                _end_everything(home, scratch)
        finally:
            _end_everything(home, scratch)


def _reap() -> None:
    for child in psutil.Process().children():
        if child.status() == psutil.STATUS_ZOMBIE:
            child.wait()


def _has_died(*kinds: str) -> bool:
    return any(kind in kinds for kind, _ in worker.global_worker.node.dead_processes())


def _ray_works() -> bool:
    if _has_died(ray_constants.PROCESS_TYPE_GCS_SERVER, ray_constants.PROCESS_TYPE_RAYLET):
        return False
    try:
        worker.global_worker.gcs_client.internal_kv_exists(b"any", None, timeout=PATIENCE_S)
    except RayError:
        return False
    return True


def _end_everything(home: Home, scratch: Path) -> None:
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
    # A normal exit would call `ray.shutdown`, which waits for a raylet without limit.
    try:
        main(Home.from_environment(), jobs="--jobs" in sys.argv)
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
