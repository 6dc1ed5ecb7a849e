import fcntl
import os
from pathlib import Path

import pytest
import torch
from harness import Bench, processes_of, run
from hypothesis import settings
from local_cluster import free_port

from farm.host import hardware
from farm.host.home import Home
from farm.sandbox.device_context import DeviceContextOwner

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two lanes, each in its own order: the tests of the shared farm or the GPU, and the rest.

    The levels' and the languages' tests join the first, which makes them about as long.
    """
    for item in items:
        shares = "home" in item.fixturenames or item.get_closest_marker("gpu")
        first = shares or item.path.parent.name in ("checks", "judge", "languages", "runner")
        item.add_marker(pytest.mark.xdist_group("shared" if first else "alone"))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """A `quiet` test waits for the other lane, and holds the door so that it is not overtaken."""
    with Path(__file__).open() as room, Path(__file__).with_name("harness.py").open() as door:
        fcntl.flock(door, fcntl.LOCK_EX)
        fcntl.flock(room, fcntl.LOCK_EX if item.get_closest_marker("quiet") else fcntl.LOCK_SH)
        fcntl.flock(door, fcntl.LOCK_UN)
        try:
            return (yield)
        finally:
            fcntl.flock(room, fcntl.LOCK_UN)  # A forked child may still hold the file.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def secret_folder(tmp_path_factory):
    """Stands for FARM_HOME."""
    return tmp_path_factory.mktemp("secret")


@pytest.fixture(scope="session")
def bench(secret_folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", "a-secret")
        owner = DeviceContextOwner(hardware.this_cpu(), [secret_folder])
    yield Bench(owner.device_context)
    owner.close()


@pytest.fixture(scope="session")
def gpu_bench():
    owner = DeviceContextOwner(hardware.gpu("0"), [])
    yield Bench(owner.device_context)
    owner.close()


@pytest.fixture(params=["bench", pytest.param("gpu_bench", marks=pytest.mark.gpu)])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """The FARM_HOME of a farm that is up."""
    path = tmp_path_factory.mktemp("home")
    started = run("farm", "up", home=path, FARM_JOBS_PORT=str(free_port()))
    assert started.returncode == 0, started.stderr
    yield path
    assert run("farm", "down", home=path).stdout == "the farm is down\n"
    assert processes_of(path) == []


@pytest.fixture
def store(tmp_path):
    """A FARM_HOME with no farm."""
    return Home(tmp_path / "my [farm]").create()


@pytest.fixture
def in_home(home, monkeypatch):
    monkeypatch.setenv("FARM_HOME", str(home))
    return home
