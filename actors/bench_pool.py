"""Owns one device. It leases its memory to judges for L2 and L3, and the whole of it to L4."""

import asyncio
import math
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError

from actors.admission import Admission
from actors.judge import JudgeActor
from farm import hardware
from farm.config import Device, ServingSetup
from farm.errors import Crowded, Failure
from farm.job import Job
from farm.results import BenchmarkResult, CorrectnessResult, ServingResult
from farm.sandbox.site import STEADY_MALLOC, Site, SiteOwner
from farm.submission import new_id
from farm.tasks import TaskSource
from farm.tasks.facts import Facts

MAX_JUDGES = 8
LEASABLE_SHARE = 0.8  # The rest is for idle judges' contexts, and for task checks.
CONTEXTS_BYTES = 2 * 2**30


class BenchPool:
    def __init__(self, device: Device, cores: int, hidden: list[Path]) -> None:
        found = hardware.gpu(str(ray.get_gpu_ids()[0])) if device == "cuda" else hardware.this_cpu()
        ray_files = Path(ray._private.worker.global_worker.node.get_temp_dir_path())
        self._owner = SiteOwner(found, [*hidden, ray_files])
        self._node_id = ray.get_runtime_context().get_node_id()
        self._memory = Admission(int(LEASABLE_SHARE * found.memory_bytes))
        # A GPU's judge and its runner each keep a core busy; on a CPU they take turns.
        count = max(1, min(MAX_JUDGES, cores // 2 if device == "cuda" else cores))
        self._idle: asyncio.LifoQueue[Any] = asyncio.LifoQueue()
        for _ in range(count - 1):
            self._idle.put_nowait(None)  # Started when first needed.
        self._idle.put_nowait(self._new_judge())
        self._sittings: dict[str, tuple[Any, AsyncExitStack]] = {}

    async def site(self) -> Site:
        self._owner.revive()
        return self._owner.site

    async def check_task(
        self, task: TaskSource, setup: ServingSetup | None, limit_s: float
    ) -> Facts | Failure:
        note = self._owner.site.private / f"check-{new_id()}"
        fatal: set[str] = set()
        memory = 0.0
        while True:
            try:
                async with self._judge(memory) as judge:
                    return await judge.call.remote("check_task", task, setup, limit_s, fatal, note)
            except Crowded:
                if memory:
                    return Failure("invalid_task", "the reference does not fit the device's memory")
                memory = math.inf
            except RayActorError:
                family = note.read_text()  # Missing if the judge died before the task ran.
                if family in fatal:  # Once may have been somebody else's doing.
                    reason = f"the reference crashes its process, or runs for over {limit_s:g} s"
                    return Failure("invalid_task", reason)
                fatal.add(family)
            finally:
                note.unlink(missing_ok=True)

    async def correctness(self, job: Job, autotuned: bool) -> CorrectnessResult:
        """The judge and its lease are kept for L3, until `release`."""
        held = AsyncExitStack()
        judge = await held.enter_async_context(self._judge(_memory_for(job)))
        self._sittings[job.id] = judge, held
        return await judge.call.remote("correctness", job, autotuned)

    async def benchmark(self, job_id: str) -> BenchmarkResult:
        return await self._sittings[job_id][0].call.remote("benchmark")

    async def serve(self, job: Job, benchmark: BenchmarkResult) -> ServingResult:
        await self._dismiss_judge(job.id)
        end_lease = await self._memory.lease(math.inf)
        try:
            return await asyncio.to_thread(_serve_alone, job, benchmark)
        finally:
            end_lease()

    async def release(self, job_id: str) -> None:
        await self._dismiss_judge(job_id)
        await asyncio.to_thread(shutil.rmtree, self._owner.site.folder(job_id), ignore_errors=True)

    async def close(self) -> None:
        self._owner.close()

    async def _dismiss_judge(self, job_id: str) -> None:
        if sitting := self._sittings.pop(job_id, None):
            await sitting[1].aclose()

    @asynccontextmanager
    async def _judge(self, memory: float) -> AsyncIterator[Any]:
        end_lease = await self._memory.lease(memory)
        judge = await self._idle.get() or self._new_judge()
        try:
            yield judge
        finally:
            try:
                await judge.call.remote("release")
            except RayError:
                ray.kill(judge)
                judge = None
            self._idle.put_nowait(judge)
            end_lease()

    def _new_judge(self) -> Any:
        environment = {
            "CUDA_VISIBLE_DEVICES": self._owner.site.hardware.index,
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
            **STEADY_MALLOC,
        }
        return (
            ray.remote(JudgeActor)
            .options(
                num_cpus=0,
                label_selector={"ray.io/node-id": self._node_id},
                runtime_env={"env_vars": environment},
            )
            .remote(self._owner.site)
        )


def _memory_for(job: Job) -> float:
    """The reference in float64, and two copies of a case each for the judge and for every side."""
    if job.alone:
        return math.inf
    case_bytes = max(case.nbytes for case in job.facts.cases) + job.facts.parameter_bytes
    return CONTEXTS_BYTES + 2 * job.facts.peak_bytes + (7 if job.champion else 5) * case_bytes


def _serve_alone(job: Job, benchmark: BenchmarkResult) -> ServingResult:
    from serving.l4_serving import (
        serve_candidate,
    )  # Loads Ray Serve, which most batches never need.

    with job.site.device(alone=True):
        return serve_candidate(job, benchmark)
