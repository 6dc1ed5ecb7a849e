"""A real Ray cluster of several nodes on this machine's loopback, with authentication on."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Self

import psutil

BIN = Path(sys.executable).parent
START_S = 180
# The setting that keeps Ray on loopback also makes its command line refuse to add a node.
_RAY = """
import types
from ray.scripts import scripts
settings = vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True}
scripts.ray_constants = types.SimpleNamespace(**settings)
scripts.main()
"""


# Below those that Linux hands out, which any socket could take before their server has started.
_PORTS = iter(secrets.SystemRandom().sample(range(20_000, 32_768), 12_768))


def free_port() -> int:
    for port in _PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError("no port is free")


class LocalCluster:
    """Its head has no cores to offer, as under KubeRay. Only the head has the farm's home."""

    def __init__(self, folder: Path, home: Path, *, jobs: bool = False) -> None:
        self.folder, self.nodes = folder, dict[str, subprocess.Popen[bytes]]()
        self.address, self.metrics_port = f"127.0.0.1:{free_port()}", free_port()
        self._jobs_port, self._client_port = free_port(), free_port()
        self.jobs_url = f"http://127.0.0.1:{self._jobs_port}"
        self.client_address = f"ray://127.0.0.1:{self._client_port}"
        self._home, self._jobs = home, jobs
        self._files = tempfile.mkdtemp(prefix="ray", dir="/tmp")  # A socket's path must be short.
        # With this file and these settings, Ray contacts nothing beyond loopback.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment = {name: v for name, v in os.environ.items() if name != "FARM_HOME"} | {
            "GRPC_ENABLE_FORK_SUPPORT": "0",  # With it, Ray's client server often dies as it forks.
            "HOME": str(folder),
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{free_port()}",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_enable_worker_prestart": "0",
        }

    def __enter__(self) -> Self:
        return self.start()

    def start(self) -> Self:
        """Its head alone."""
        options = [
            "--head", "--num-cpus=0", "--num-gpus=0", f"--port={self.address.partition(':')[2]}",
            f"--include-dashboard={self._jobs}", f"--dashboard-port={self._jobs_port}",
            f"--ray-client-server-port={self._client_port}",
            f"--metrics-export-port={self.metrics_port}",
        ]  # fmt: skip
        try:
            self._start("head", options, FARM_HOME=str(self._home))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if ray := sys.modules.get("ray"):  # A driver that outlives its cluster is killed by Ray.
            ray.shutdown()
        self.kill()

    def kill(self) -> None:
        for name in reversed(list(self.nodes)):
            self.kill_node(name)
        shutil.rmtree(self._files, ignore_errors=True)

    def add_node(self, name: str, *options: str) -> None:
        """Its scratch folder is `folder / name`."""
        (self.folder / name).mkdir(exist_ok=True)
        options = (f"--address={self.address}", "--num-cpus=1", *options)
        self._start(name, list(options), TMPDIR=str(self.folder / name))

    def kill_node(self, name: str) -> None:
        processes = self.processes(name)
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.nodes.pop(name).wait()

    def processes(self, name: str) -> list[psutil.Process]:
        if self.nodes[name].poll() is not None:
            return []
        node = psutil.Process(self.nodes[name].pid)
        return [node, *node.children(recursive=True)]

    def titled(self, title: str) -> list[psutil.Process]:
        """The cluster's own processes whose command line holds this."""
        found = []
        for process in (p for name in self.nodes for p in self.processes(name)):
            with contextlib.suppress(psutil.NoSuchProcess):
                if title in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def run(self, *command: object) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            list(map(str, command)), env=self.environment, capture_output=True, text=True
        )

    def _start(self, name: str, options: list[str], **environment: str) -> None:
        command = [
            sys.executable, "-c", _RAY, "start", "--block", f"--object-store-memory={2**28}",
            "--min-worker-port=0", "--max-worker-port=0",
            f"--dashboard-agent-listen-port={free_port()}",
            f"--temp-dir={self._files}/{name}", *options,
        ]  # fmt: skip
        with (log := self.folder / f"{name}.log").open("w") as output:
            self.nodes[name] = subprocess.Popen(
                command,
                env=self.environment | environment | {"PYTHONUNBUFFERED": "1"},
                cwd=self.folder,
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + START_S
        while "Ray runtime started" not in log.read_text():
            if self.nodes[name].poll() is not None or time.monotonic() > deadline:
                logs = [log, *Path(self._files).glob("*/session_latest/logs/raylet.err")]
                said = "\n".join(path.read_text() for path in logs)
                raise RuntimeError(f"the node {name} did not start:\n{said}")
            time.sleep(0.2)
