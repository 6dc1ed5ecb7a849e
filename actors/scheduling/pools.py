"""A device's two pools, as the dispatcher holds them, and whether they can be trusted."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Hashable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import ray
from cachetools import FIFOCache
from ray.exceptions import RayError

from actors.cluster.ray_errors import describe
from actors.scheduling.batcher import Batcher
from actors.workers.bench_pool import BenchPool
from actors.workers.capacity import NO_ROOM
from actors.workers.compile_pool import CompilePool
from actors.workers.judge import Checked
from farm.checks.base import Check, Where
from farm.checks.registry import CHECKS
from farm.judge.job import Job
from farm.languages import TORCH
from farm.sandbox.device_context import DeviceContext
from farm.schema.config import Device, Options, ServingSetup
from farm.schema.errors import Failure
from farm.schema.record import Record
from farm.schema.results import LevelResult
from farm.submit.request import new_id
from farm.tasks import TaskSource
from farm.tasks.info import TaskInfo
from farm.verification import canary
from farm.verification.surroundings import Stamps

MAX_TASKS_KEPT = 1024
BUSY_SAMPLES = 60  # One a second.
RECHECK_S = 10
State = Literal["starting", "in service", "out of service", "gone"]
logger = logging.getLogger(__name__)


class Pools:
    device_context: DeviceContext

    def __init__(self, device: Device, selector: dict[str, str], home: Path) -> None:
        self.id, self.device, self.selector = new_id(), device, selector
        self.state: State = "starting"
        self.reason: str | None = None
        self.name = self.node_id = ""
        self.created_at = time.monotonic()
        self.jobs = self.slots = 0
        self._on_device = 0
        self._busy: deque[bool] = deque(maxlen=BUSY_SAMPLES)
        self._passed_at = self._examined_at = -math.inf
        self._examining = asyncio.Lock()
        self._checks = FIFOCache[Hashable, asyncio.Future[Checked]](MAX_TASKS_KEPT)
        self._compiler: Any = None
        self._bench = (
            ray.remote(BenchPool)
            .options(num_cpus=0, num_gpus=int(device == "cuda"), label_selector=selector)
            .remote(device, [home])
        )
        self.is_current: Batcher[Stamps, bool] = Batcher(self._bench.are_current.remote)

    async def start(self) -> None:
        """Waits for as long as Ray has no free GPU for it."""
        self.device_context, self.node_id, cores = await self._bench.start.remote()
        self.name = self.device_context.hardware.name
        # Enough for the next candidates to be checked and compiled while every judge is busy.
        self.slots = (3 if self.device == "cuda" else 2) * cores
        self._compiler = (
            ray.remote(CompilePool)
            .options(
                num_cpus=0,
                max_concurrency=cores,
                max_restarts=-1,
                label_selector={"ray.io/node-id": self.node_id},
            )
            .remote()
        )
        if self.state == "starting":
            self.state = "in service"

    async def tend(self) -> None:
        """Called once a second. Raises RayError once the bench pool is dead."""
        self._busy.append(self._on_device > 0)
        await self._bench.revive.remote()
        if self.device == "cuda":  # On a CPU, starting judges would only slow the compiler.
            await self._bench.expect.remote(self.jobs)
        if self.state == "out of service" and time.monotonic() > self._examined_at + RECHECK_S:
            await self.is_sound()

    def end(self) -> None:
        self.state = "gone"
        for actor in filter(None, [self._bench, self._compiler]):
            ray.kill(actor)

    def report(self) -> dict[str, Any]:
        return {
            "id": self.id[:8],
            "name": self.name or self.device,
            "node": self.node_id[:8],
            "state": self.state,
            "reason": self.reason,
            "in_progress": self.jobs,
            "busy_share": sum(self._busy) / len(self._busy) if self._busy else None,
            "sandbox_lacks": self.device_context.lacks if self.name else None,
        }

    async def vouches_for(self, record: Record) -> bool:
        suspect = canary.is_suspect(record, time.monotonic() - self._passed_at)
        return not suspect or await self.is_sound()

    async def is_sound(self) -> bool:
        """By a canary that starts after this call. Callers that wait together share one."""
        asked_at = time.monotonic()
        async with self._examining:
            if self._examined_at < asked_at and self.state != "gone":
                self._examined_at = time.monotonic()
                # The first may only have met whatever killed a worker.
                reason = await self._canary_failure() and await self._canary_failure()
                if self.state in ("in service", "out of service"):
                    self.state = "out of service" if reason else "in service"
                    self.reason = reason and f"it fails the canary: {reason}"
        return self.state == "in service"

    async def check(
        self, task: TaskSource, setup: ServingSetup | None, options: Options
    ) -> Checked:
        """A task is checked once for all its candidates, and again when what it read changes."""
        limit_s = options.profile.budgets_s["L2"]
        key = (task.key, setup and setup.label, limit_s)
        kept = self._checks.get(key)
        stale = kept and kept.done() and not await self.is_current(kept.result().stamps)
        if key not in self._checks or (stale and self._checks[key] is kept):
            self._checks[key] = asyncio.ensure_future(self._check(key, task, setup, limit_s))
        return await asyncio.shield(self._checks[key])

    async def run(self, check: Check, job: Job, neighbours: list[Self]) -> LevelResult:
        if job.text_fault:  # Its caller has found it already, so no worker is needed.
            return check.run(job)
        if check.where is Where.COMPILE_POOL:
            return await self._compiler.run.remote(check.name, job)
        if check.where is Where.ALL_DEVICES:
            job = replace(job, neighbours=tuple(pools.device_context for pools in neighbours))
            async with self.reserved_with(neighbours, job.id):
                return await self._bench.run.remote(check.name, job)
        self._on_device += 1
        try:
            result = await self._bench.run.remote(check.name, job)
        finally:
            self._on_device -= 1
        if check.name == canary.CHECK and not result.failure:
            self._passed_at = time.monotonic()
        return result

    @asynccontextmanager
    async def reserved_with(self, neighbours: list[Self], job_id: str) -> AsyncIterator[None]:
        """With nothing held before, and in one order, so that no two jobs wait for each other.

        Raises RayError at the end if a pool has died, as its successor may have shared the device.
        """
        await self._bench.dismiss_judge.remote(job_id)
        async with AsyncExitStack() as held:
            for pools in sorted([self, *neighbours], key=lambda pools: pools.id):
                await pools._bench.reserve.remote(job_id)
                pools._on_device += 1
                held.push_async_callback(pools._unreserve, job_id)
            yield

    async def dismiss_judge(self, job: Job) -> None:
        await self._bench.dismiss_judge.remote(job.id)

    async def release(self, job: Job) -> None:
        try:
            await self._bench.release.remote(job.id)
        except RayError:
            logger.warning("the pool of %s is gone, and what it held with it", job.id)

    async def _unreserve(self, job_id: str) -> None:
        self._on_device -= 1
        await self._bench.unreserve.remote(job_id)

    async def _check(
        self, key: Hashable, task: TaskSource, setup: ServingSetup | None, limit_s: float
    ) -> Checked:
        """What is no fact about the task is not kept. Another program may have held the memory."""
        try:
            checked = await self._bench.check_task.remote(task, setup, limit_s)
            failure = checked.outcome
            if isinstance(failure, Failure) and (task is canary.TASK or not await self.is_sound()):
                raise RuntimeError(failure.feedback)
        except BaseException:
            self._checks.pop(key, None)
            raise
        if checked.outcome == NO_ROOM:
            self._checks.pop(key, None)
        return checked

    async def _canary_failure(self) -> str | None:
        try:
            await self._bench.revive.remote()
            task_info, _ = await self.check(canary.TASK, None, canary.options())
            assert isinstance(task_info, TaskInfo)
            job = Job(
                new_id(),
                task_info.reference,
                TORCH.name,
                canary.TASK,
                task_info,
                canary.options(),
                self.device_context,
            )
            try:
                result = await self.run(CHECKS[canary.CHECK], job, [])
            finally:
                await self.release(job)
        except (RayError, RuntimeError) as error:
            return describe(error)
        return result.failure.feedback if result.failure else None
