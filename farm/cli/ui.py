"""farm ui"""

import contextlib
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from collections.abc import Iterator
from typing import Annotated

from typer import Option

from farm.cli.finding import cluster_for
from farm.cli.options import Address, Task
from farm.host.home import Home
from farm.schema.errors import FarmError
from farm.submit.submission import task_key
from farm.tracking.links import DEFAULT_PORT, link
from farm.tracking.mlflow.sqlite import FRESH_CONNECTIONS

_UNUSED = ("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "MLFLOW_ENABLE_AI_GATEWAY")
_PAGES_IN_MLFLOW = (
    "mlflow", "server", "--app-name=kernel-farm", "--workers=1", "--no-serve-artifacts",
)  # fmt: skip
_PAGES_ALONE = ("uvicorn", "--factory", "farm.pages.app:alone")


def ui(
    task: Task = None,
    port: Annotated[int, Option(min=1, max=65535, help="On loopback.")] = DEFAULT_PORT,
    browser: Annotated[bool, Option(help="Open a browser.")] = True,
    address: Address = None,
) -> None:
    from farm.tracking.archive import Archive

    home = Home.from_environment().create()
    if cluster_for(address):
        raise FarmError("run `farm ui` on the cluster's head node, and forward its port")
    key = task and task_key(task)
    if key and not Archive(home).last(key):
        raise FarmError(f"there are no records of {task}")
    url = f"http://127.0.0.1:{port}{link('board', task=key) if key else link()}"
    with contextlib.suppress(KeyboardInterrupt), _server(home, port) as server:
        print(url, flush=True)
        if browser:
            webbrowser.open(url)
        server.wait()


@contextlib.contextmanager
def _server(home: Home, port: int) -> Iterator[subprocess.Popen[bytes]]:
    import psutil

    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise FarmError(f"cannot listen on port {port}: {error.strerror}. Try --port") from None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    command = _PAGES_ALONE if home.has_mlflow_server else _PAGES_IN_MLFLOW
    with (log := home.run / "ui.log").open("w") as output:
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", *command, "--host=127.0.0.1", f"--port={port}"],
            env=home.mlflow_environment() | dict.fromkeys(_UNUSED, "false") | FRESH_CONNECTIONS,
            cwd=home.run,
            stdout=output,
            stderr=output,
        )
    try:
        while not _is_listening(port):
            if server.poll() is not None:
                raise FarmError(f"the server did not start: see {log}")
            time.sleep(0.1)
        yield server
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            started = [psutil.Process(server.pid), *psutil.Process(server.pid).children(True)]
            for process in reversed(started):
                process.terminate()
            psutil.wait_procs(started, timeout=10)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
