import asyncio
from types import SimpleNamespace

import pytest

from actors.workers.bench_pool import BenchPool
from actors.workers.capacity import most_judges
from farm.checks.registry import CHECKS
from farm.host import hardware
from farm.schema.errors import Crowded, reported
from farm.schema.results import LevelResult

GIB = 2**30
H200 = hardware.Hardware("cuda", "H200", 140 * GIB)


@pytest.mark.parametrize(("host_gib", "judges"), [(1024, 24), (256, 10), (8, 1)])
def test_the_judges_of_eight_gpus_fit_their_hosts_memory(host_gib, judges):
    assert most_judges(H200, 16, host_gib * GIB / 8) == judges


def outcome_of_running_out(monkeypatch, *, alone, free_gib):
    """Of a pool whose judge reports that the candidate ran out of memory."""

    async def call(*_):
        return LevelResult(failure=reported("memory", "CUDA out of memory").failure)

    before, after = free_gib
    monkeypatch.setattr(hardware, "free_bytes", lambda _: after * GIB)
    pool = BenchPool.__new__(BenchPool)
    pool._owner = device_context = SimpleNamespace(device_context=None, hardware=H200)
    pool._sessions = {"job": [SimpleNamespace(call=SimpleNamespace(remote=call))]}
    pool._free_when_alone = before * GIB
    job = SimpleNamespace(
        id="job",
        device="cuda",
        device_context=device_context,
        alone=alone,
        limits=SimpleNamespace(gpu_memory_gib=8),
        budget=lambda _: SimpleNamespace(seconds=60),
        options=SimpleNamespace(profile=SimpleNamespace(stall_s=60)),
    )
    return asyncio.run(pool._watched(CHECKS["L2"], job)).failure.verdict


@pytest.mark.parametrize(
    ("free_gib", "verdict"),
    [((130, 130), "rejected"), ((3, 130), "incomplete"), ((130, 3), "incomplete")],
)
def test_memory_that_another_program_holds_is_not_the_candidates_fault(
    monkeypatch, free_gib, verdict
):
    assert outcome_of_running_out(monkeypatch, alone=True, free_gib=free_gib) == verdict
    with pytest.raises(Crowded):
        outcome_of_running_out(monkeypatch, alone=False, free_gib=free_gib)
