"""How callers that share a FARM_HOME find its farm, and agree on who starts and ends it."""

import contextlib
import os
import secrets
import select
import subprocess
import time
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import psutil

from farm.host.children import child_environment, last_line, python_module
from farm.host.home import Home, kernel_caches
from farm.host.linux import pidfd_open
from farm.host.locks import has_owner, is_held, lock
from farm.host.scratch import clear_abandoned
from farm.schema.errors import FarmError

_QUIET_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Listen on loopback.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1",
    "RAY_worker_niceness": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_AUTH_MODE": "token",
}
# The parent and prefix of a host's folder for all that is temporary. A socket's path must be short.
HOST_SCRATCH = Path("/tmp"), "kf"
RESTART_S = 30  # For a recorder to restart, or to follow its host's death.
_OF_A_JOB = ("RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_JOB_ID", "RAY_ADDRESS", "CUDA_VISIBLE_DEVICES")


class Rendezvous:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.door = home.run / "door.lock"  # Held to join, to start and to stop.
        self.callers = home.run / "callers.lock"  # Shared by every caller.
        self.host_lock = home.run / "host.lock"  # Held by an embedded Ray's host, with its id.
        self.host_address = home.run / "host_address"  # Of the latest embedded Ray.
        self.stay = home.run / "stay"  # Made by `farm up`.
        self.token = home.run / "token"
        self.jobs_url = home.run / "jobs_url"
        self.log = home.run / "host.log"

    def hold(self, path: Path, *, shared: bool = False) -> AbstractContextManager[object]:
        """One of its locks. None for a caller that cannot write the home, and so starts no farm."""
        try:
            self.home.create()
        except FarmError:
            return contextlib.nullcontext()
        return lock(path, shared=shared)

    def address(self) -> str | None:
        """Of the cluster whose recorder owns this home."""
        deadline = time.monotonic() + RESTART_S
        while self._is_unsettled(running := self.home.is_owned()) and time.monotonic() < deadline:
            time.sleep(0.1)
        return self.home.address.read_text() if running else None

    def _is_unsettled(self, owned: bool) -> bool:
        """A host's recorder is restarting, or has outlived its host, as it does for a while."""
        if self.host():
            return not owned
        files = (self.home.address, self.host_address)
        return owned and all(map(Path.exists, files)) and len(set(map(Path.read_text, files))) == 1

    def host(self) -> psutil.Process | None:
        with contextlib.suppress(psutil.NoSuchProcess):
            if has_owner(self.host_lock):
                return psutil.Process(int(self.host_lock.read_text()))
        return None

    def is_abandoned(self) -> bool:
        return not self.stay.exists() and not is_held(self.callers)

    def hold_if_abandoned(self, held: ExitStack) -> bool:
        """For the host. Once this is true nobody can join, until `held` closes."""
        with contextlib.suppress(BlockingIOError), ExitStack() as door:
            door.enter_context(lock(self.door, wait=False))
            if self.is_abandoned():
                held.push(door.pop_all())
                return True
        return False

    def start_host(self, *, jobs: bool) -> None:
        self.home.create()
        self.stop_host()  # One whose farm has died.
        self.stay.unlink(missing_ok=True)
        self.token.touch(0o600)
        self.token.write_text(os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32))
        # With this file in its home, Ray does not ask cloud metadata addresses where it is.
        ray_home = self.home.run / "ray"
        ray_home.mkdir(exist_ok=True)
        (ray_home / "ray_bootstrap_config.yaml").write_text("{}")
        environment = self._environment() | _QUIET_RAY
        environment |= {"HOME": str(ray_home), "RAY_AUTH_TOKEN": self.token.read_text()}
        environment |= {"FARM_HOME": str(self.home.root), "FARM_KERNEL_CACHE": str(kernel_caches())}
        if "CUDA_VISIBLE_DEVICES" in os.environ:
            environment["CUDA_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"]
        with self.log.open("w") as log:
            # The shell ends at once, so the host is no child of the caller's to wait for.
            host = subprocess.run(
                [
                    "sh",
                    "-c",
                    '"$@" &',
                    "sh",
                    *python_module("actors.cluster.embedded"),
                    *["--jobs"] * jobs,
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd="/",
                env=environment,
                start_new_session=True,
                check=True,
            )
        if b"ready" not in host.stdout:
            raise FarmError(
                f"the farm did not start: {last_line(self.log.read_text())} (see {self.log})"
            )

    def stop_host(self) -> None:
        if host := self.host():
            with contextlib.suppress(psutil.NoSuchProcess):
                host.terminate()
            wait_for_exit(host)

    def stop_embedded(self) -> bool:
        """Whether there was one. Its Ray need not answer."""
        with self.hold(self.door):
            found = self.host() is not None
            self.stop_host()
        clear_abandoned(*HOST_SCRATCH)
        return found

    def launch_on(self, address: str) -> None:
        environment = self._environment()
        if environment.pop("FARM_HOME", None) and not address.startswith("ray://"):
            environment["FARM_HOME"] = str(self.home.root)  # A laptop's would mean nothing there.
        done = subprocess.run(
            [*python_module("actors.cluster.launch"), address],
            capture_output=True,
            text=True,
            cwd="/",
            env=environment,
        )
        if done.returncode:
            raise FarmError(f"the farm did not start on {address}: {last_line(done.stderr)}")

    def _environment(self) -> dict[str, str]:
        """The caller's, less its job and its working folder, where a `triton.py` may lie."""
        environment = {name: value for name, value in os.environ.items() if name not in _OF_A_JOB}
        paths = environment.pop("PYTHONPATH", "").split(":")
        if kept := [p for p in paths if _is_installation(Path(p))]:
            environment["PYTHONPATH"] = ":".join(kept)
        return child_environment(environment) | {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}


def wait_for_exit(process: psutil.Process) -> None:
    """Whoever its parent is, and whether or not that reaps it."""
    with contextlib.suppress(ProcessLookupError):
        exited = pidfd_open(process.pid)
        select.select([exited], [], [])
        os.close(exited)


def _is_installation(path: Path) -> bool:
    of_a_job = "runtime_resources" in path.parts  # Where Ray unpacks a job's uploads.
    return path.is_absolute() and path.resolve() != Path.cwd() and not of_a_job
