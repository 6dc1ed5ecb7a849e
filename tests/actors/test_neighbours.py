"""The GPUs of a tensor-parallel engine: which they are, and holding them together."""

import asyncio
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from local_cluster import LocalCluster

from actors.scheduling.scheduler import Scheduler
from farm.schema.config import Bounds
from farm.schema.config_files import load_options


@dataclass(eq=False)
class Gpu:
    id: str
    node_id: str
    name: str = "H100"
    jobs: int = 0
    state: str = "in service"
    device: str = "cuda"
    slots: int = 8


GPUS = [
    Gpu("alone", "a"),
    Gpu("of another model", "b", name="H200"),
    Gpu("broken", "b", state="out of service"),
    Gpu("busiest", "b", jobs=3),
    Gpu("busy", "b", jobs=2),
    Gpu("quiet", "b", jobs=1),
]


@pytest.mark.parametrize(
    ("ranks", "until", "expected"),
    [
        (2, "L4", ["quiet", "busy"]),
        (4, "L4", ["alone"]),
        (2, "L3", ["alone"]),
    ],
    ids=["a node with enough", "no node with enough", "not served"],
)
def test_a_candidate_goes_where_its_engines_will_have_their_gpus(tmp_path, ranks, until, expected):
    options = load_options("full", "llama-8b-slice", until=until)
    options.serving[0].engine["tensor_parallel_size"] = ranks
    scheduler = Scheduler(tmp_path, Bounds(), lambda: None)
    scheduler.pool_manager.expects_gpus, scheduler.pool_manager._tending = True, dict.fromkeys(GPUS)

    async def chosen():
        async with scheduler.place(options, "triton", "driver", region="rms_norm") as gpu:
            return [gpu, *scheduler.neighbours(gpu, ranks - 1)]

    assert [gpu.id for gpu in asyncio.run(chosen())] == expected


@pytest.mark.slow
def test_devices_are_reserved_together_without_deadlock_and_a_lost_one_is_noticed(tmp_path):
    with LocalCluster(tmp_path, tmp_path / "home") as cluster:
        driver = Path(__file__).with_name("reserving.py")
        done = cluster.run(sys.executable, driver, cluster.address, tmp_path / "home")
    assert "all is well" in done.stdout, done.stderr
