"""A Ray that is not there, has died or hangs."""

import contextlib
import socket

import psutil
import pytest
from faults import wait_for
from harness import host_of, processes_of, run
from local_cluster import free_port


@pytest.fixture
def ray_process(tmp_path):
    """Finds one by its name, in a farm that is up on `tmp_path`."""
    started = run("farm", "up", home=tmp_path, FARM_JOBS_PORT=str(free_port()))
    assert started.returncode == 0, started.stderr
    host = host_of(tmp_path)
    processes = [host, *host.children(recursive=True)]
    yield lambda name: next(p for p in processes if p.is_running() and p.name() == name)
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def test_an_address_where_no_cluster_answers_is_tried_once(tmp_path):
    settings = {
        "RAY_AUTH_TOKEN": "a-secret",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Or Ray swaps loopback for the host's address.
        "RAY_gcs_rpc_server_connect_timeout_s": "1",
        "RAY_py_gcs_connect_timeout_s": "1",
    }
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        done = run("farm", "status", "--address", address, home=tmp_path, **settings)
    assert done.returncode == 2
    assert f"cannot join the Ray cluster at {address}" in done.stderr
    assert done.stderr.count("Failed to get cluster ID") == 1


def test_a_farm_whose_ray_has_died_clears_up(tmp_path, ray_process):
    ray_process("gcs_server").kill()
    wait_for("the farm's end", lambda: not processes_of(tmp_path))
    assert (tmp_path / "run/logs/gcs_server.out").exists()
    assert "Ray has died or does not answer" in (tmp_path / "run/host.log").read_text()


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("gcs_server", "suspend"),
        pytest.param("raylet", "kill", marks=pytest.mark.slow),
        pytest.param("raylet", "suspend", marks=pytest.mark.slow),
    ],
)
def test_down_ends_a_farm_whose_ray_does_not_work(tmp_path, ray_process, name, fault):
    getattr(ray_process(name), fault)()
    assert run("farm", "down", home=tmp_path).stdout == "the farm is down\n"
    assert processes_of(tmp_path) == []
    assert (tmp_path / "run/logs/gcs_server.out").exists()
