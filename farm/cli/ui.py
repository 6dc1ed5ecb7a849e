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

from farm.cli.display import plain
from farm.cli.finding import cluster_for
from farm.cli.options import Address, Task
from farm.errors import FarmError
from farm.home import Home
from farm.submission import task_key
from farm.tracking.mlflow.sqlite import FRESH_CONNECTIONS

_UNUSED = ("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "MLFLOW_ENABLE_AI_GATEWAY")


def ui(
    task: Task = None,
    port: Annotated[int, Option(min=1, max=65535, help="On loopback.")] = 5000,
    browser: Annotated[bool, Option(help="Open a browser.")] = True,
    address: Address = None,
) -> None:
    from farm.tracking.archive import Archive
    from farm.tracking.mlflow.store import Store, experiment_name

    home = Home.from_environment().create()
    if cluster_for(address):
        raise FarmError("run `farm ui` on the cluster's head node, and forward its port")
    record = Archive(home).last(task and task_key(task))
    if task and not record:
        raise FarmError(f"there are no records of {task}")
    view = Store(home).ranked_view(experiment_name(record)) if record else ""
    with contextlib.ExitStack() as serving:
        base = home.tracking_uri.rstrip("/")
        if server := not home.has_mlflow_server and serving.enter_context(_server(home, port)):
            base = f"http://127.0.0.1:{port}"
        print(plain(f"{base}/{view}"), flush=True)
        if browser:
            webbrowser.open(f"{base}/{view}")
        if server:
            with contextlib.suppress(KeyboardInterrupt, ConnectionError):
                _warm_up(port)
                server.wait()


@contextlib.contextmanager
def _server(home: Home, port: int) -> Iterator[subprocess.Popen[bytes]]:
    import psutil

    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise FarmError(f"cannot listen on port {port}: {error.strerror}. Try --port") from None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    command = ["mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    with (log := home.run / "ui.log").open("w") as output:
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", *command, "--no-serve-artifacts"],
            env=home.mlflow_environment() | dict.fromkeys(_UNUSED, "false") | FRESH_CONNECTIONS,
            cwd=home.run,
            stdout=output,
            stderr=output,
        )
    try:
        while not _is_listening(port):
            if server.poll() is not None:
                raise FarmError(f"MLflow did not start: see {log}")
            time.sleep(0.1)
        yield server
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            started = [psutil.Process(server.pid), *psutil.Process(server.pid).children(True)]
            for process in reversed(started):
                process.terminate()
            psutil.wait_procs(started, timeout=10)


def _warm_up(port: int) -> None:
    """These open the store and import GraphQL, while the browser is still loading its scripts."""
    from http.client import HTTPConnection

    with contextlib.closing(HTTPConnection("127.0.0.1", port)) as server:
        server.request("GET", "/ajax-api/3.0/mlflow/server-info")
        server.getresponse().read()
        headers = {"Content-Type": "application/json"}
        server.request("POST", "/graphql", '{"query": "{__typename}"}', headers)
        server.getresponse().read()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
