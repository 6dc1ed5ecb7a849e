"""A runner gets its own GPUs' device files. Without a GPU, plain files stand in for them."""

import json
import os
import subprocess
import sys

import pynvml
import pytest

from farm.host import hardware
from farm.sandbox import gpu_files
from farm.sandbox.confinement import landlock_abi
from farm.sandbox.device_context import gpu_isolation
from farm.schema.errors import FarmError

CONFINED = """
import json, os, sys
from pathlib import Path
from farm.schema.config_files import load_options
from farm.sandbox import gpu_files
from farm.sandbox.spec import SandboxSpec

def opens(path):
    try:
        return bool(path.open())
    except PermissionError:
        return False

gpu_files.DEVICES = Path(sys.argv[1], "dev")
files, inherited = sorted(gpu_files.DEVICES.iterdir()), (gpu_files.DEVICES / "nvidia0").open()
limits = load_options("rl").profile.limits
SandboxSpec(Path(sys.argv[1], "scratch"), limits, gpu=sys.argv[2]).enter(
    [], ["namespaces"]
)
names = " ".join(path.name for path in files if opens(path))
print(json.dumps([names, os.environ["CUDA_VISIBLE_DEVICES"], inherited.read()]))
"""


@pytest.mark.skipif(not landlock_abi(), reason="this host has no Landlock")
@pytest.mark.parametrize(
    ("minors", "indices", "expected"),
    [
        ("5,0,2", "2", ["nvidia-uvm nvidia2 nvidiactl", "0", ""]),
        ("5,0,2", "2,0", ["nvidia-uvm nvidia2 nvidia5 nvidiactl", "1,0", ""]),
        ("5,0,2", "1", ["nvidia-uvm nvidia0 nvidiactl", "0", "held"]),
        ("5,0,2", "", ["", "", ""]),
        ("", "2", ["nvidia-uvm nvidia0 nvidia2 nvidia5 nvidiactl", "2", "held"]),
    ],
)
def test_a_runner_has_only_its_own_gpus_files(tmp_path, minors, indices, expected):
    for name in ("dev", "scratch"):
        (tmp_path / name).mkdir()
    for name in ("0", "2", "5", "ctl", "-uvm"):
        (tmp_path / f"dev/nvidia{name}").write_text("held")
    command = [sys.executable, "-c", CONFINED, tmp_path, indices]
    environment = os.environ | {gpu_files.MINORS: minors}
    assert json.loads(subprocess.check_output(command, env=environment)) == expected


@pytest.mark.gpu
def test_a_process_that_is_kept_to_one_gpu_finds_that_one(tmp_path):
    for index, minor in enumerate(hardware.minor_numbers()):
        assert gpu_files.DEVICES / f"nvidia{minor}" in gpu_files.numbered()
        assert gpu_isolation(hardware.gpu(str(index)), tmp_path)


@pytest.mark.parametrize("name", ["0", "MIG-5c89852c-d268-c3f3-1b07-005d5ae1dc3f"])
def test_a_partitioned_gpu_is_refused(monkeypatch, name):
    monkeypatch.setattr(hardware, "_handle", str)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMigMode", lambda _: [1, 1])
    with pytest.raises(FarmError, match="MIG mode"):
        hardware.gpu(name)
