"""A batch through the real `ray job submit`, on a cluster that the farm did not start."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
import time

import psutil
import pytest
from harness import BIN, EXAMPLES, SOFTMAX, SOFTMAX_TASK, records_in, run


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def cluster(tmp_path):
    """With this file and these settings, Ray contacts nothing beyond loopback."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {
        "HOME": str(tmp_path),
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{free_port()}",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }
    port, jobs_port, files = free_port(), free_port(), tempfile.mkdtemp(prefix="ray", dir="/tmp")
    of_the_head = {"FARM_HOME": str(tmp_path / "home"), "PATH": f"{BIN}:{os.environ['PATH']}"}
    command = [
        "ray", "start", "--head", "--block", f"--port={port}", f"--dashboard-port={jobs_port}",
        f"--dashboard-agent-listen-port={free_port()}", f"--ray-client-server-port={free_port()}",
        f"--temp-dir={files}", f"--object-store-memory={2**28}",
    ]  # fmt: skip
    head = subprocess.Popen(command, env=os.environ | environment | of_the_head, cwd=tmp_path)
    url = f"http://127.0.0.1:{jobs_port}"
    try:
        deadline = time.monotonic() + 180
        while run("ray", "job", "list", "--address", url, home=tmp_path, **environment).returncode:
            assert head.poll() is None
            assert time.monotonic() < deadline
        yield f"127.0.0.1:{port}", url, environment
    finally:
        started = psutil.Process(head.pid).children(recursive=True)
        head.terminate()
        head.wait()
        for process in psutil.wait_procs(started, timeout=10)[1]:
            process.kill()
        shutil.rmtree(files, ignore_errors=True)


def test_a_job_whose_folder_holds_triton_py_starts_a_farm_that_others_then_use(cluster, tmp_path):
    address, url, environment = cluster
    batch, laptop = tmp_path / "batch", tmp_path / "laptop"
    batch.mkdir()
    shutil.copy(SOFTMAX, batch / "honest.py")
    shutil.copy(SOFTMAX_TASK, batch / "task.py")
    shutil.copy(EXAMPLES / "wrong/softmax_overflow.py", batch / "triton.py")
    (batch / "manifest.jsonl").write_text(
        '{"candidate": "honest.py", "task": "task.py"}\n'
        '{"candidate": "triton.py", "task": "task.py"}\n'
    )

    verify = ["farm", "verify", "--batch", "manifest.jsonl", "--until", "L2", "--fail-on", "error"]
    job = run(
        "ray",
        "job",
        "submit",
        "--address",
        url,
        "--working-dir",
        batch,
        "--",
        *verify,
        home=laptop,
        **environment,
    )
    assert job.returncode == 0, job.stdout + job.stderr
    assert "2 submitted > L0 2 > L1 2 > L2 1" in job.stdout
    [batch_id] = re.findall(r"^batch (\w+):", job.stdout, re.MULTILINE)

    def farm(*arguments):
        return run("farm", *arguments, "--address", address, home=laptop, **environment)

    records = records_in(farm("results", batch_id, "--json").stdout)
    assert sorted(record["verdict"] for record in records) == ["passed", "rejected"]
    [again] = records_in(
        farm("verify", SOFTMAX, "--task", batch / "task.py", "--until", "L2", "--json").stdout
    )
    assert again["reused_from"] in [record["record_id"] for record in records]
    assert len((tmp_path / "home/telemetry.jsonl").read_text().splitlines()) == 3

    assert farm("down").returncode == 0
    assert "no farm is running" in farm("status").stdout
    assert run("ray", "job", "list", "--address", url, home=laptop, **environment).returncode == 0
