"""Owns one device. It leases its memory to judges for L2 and L3, and the whole of it to L4."""

import asyncio
import math
import shutil
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError

from actors.workers.admission import Admission
from actors.workers.capacity import (
    CONTEXTS_BYTES,
    LEASABLE_SHARE,
    NO_ROOM,
    most_judges,
    short_of_memory,
)
from actors.workers.judge import Checked, JudgeActor
from actors.workers.trimming import keep_trimmed
from farm.checks.base import Check, Where
from farm.checks.registry import CHECKS
from farm.host import hardware
from farm.judge.job import Job
from farm.sandbox.device_context import FEW_QUEUES, STEADY_MALLOC, DeviceContext, DeviceContextOwner
from farm.schema.config import Device, ServingSetup
from farm.schema.errors import Crowded, Failure, Lost
from farm.schema.results import (
    LevelResult,
)
from farm.submit.request import new_id
from farm.tasks import TaskSource
from farm.tasks.info import OWN
from farm.verification import surroundings

RELEASE_S = 120  # A judge on a wedged GPU cannot even free its memory.


class BenchPool:
    def __init__(self, device: Device, hidden: list[Path]) -> None:
        found = hardware.gpu(str(ray.get_gpu_ids()[0])) if device == "cuda" else hardware.this_cpu()
        ray_files = Path(ray._private.worker.global_worker.node.get_temp_dir_path())
        self._owner = DeviceContextOwner(found, [*hidden, ray_files])
        self._node_id = ray.get_runtime_context().get_node_id()
        [resources] = (node["Resources"] for node in ray.nodes() if node["NodeID"] == self._node_id)
        sharing = int(resources["GPU"]) if device == "cuda" else 1
        self._cores = cores = max(1, int(resources.get("CPU", 1)) // sharing)
        self._memory = Admission(int(LEASABLE_SHARE * found.memory_bytes), self._rest_idle_judges)
        self._most_judges = most_judges(found, cores, resources["memory"] / sharing)
        self._idle: asyncio.LifoQueue[Any] = asyncio.LifoQueue()
        for _ in range(self._most_judges - 1):
            self._idle.put_nowait(None)  # Started when first needed.
        self._idle.put_nowait(self._new_judge())
        self._sessions: dict[str, tuple[Any, AsyncExitStack]] = {}
        self._free_when_alone = math.inf
        self._reservations: dict[str, Callable[[], None]] = {}

    async def start(self) -> tuple[DeviceContext, str, int]:
        cache = self._owner.device_context.baseline_cache
        self._trimming = asyncio.create_task(keep_trimmed(cache, self._memory))
        return self._owner.device_context, self._node_id, self._cores

    async def revive(self) -> None:
        self._owner.revive()

    async def expect(self, jobs: int) -> None:
        """Starts a judge for each, while they are still compiling."""
        with self._idle_judges() as idle:
            unstarted = [place for place, judge in enumerate(idle) if judge is None]
            for place in unstarted[: max(0, jobs + len(unstarted) - self._most_judges)]:
                idle[place] = self._new_judge()

    async def check_task(
        self, task: TaskSource, setup: ServingSetup | None, limit_s: float
    ) -> Checked:
        note = self._owner.device_context.private / f"check-{new_id()}"
        deaths: Counter[str] = Counter()
        memory = 1.0  # Enough to keep it apart from one who has the whole device.
        while True:
            # One death may have been somebody else's doing.
            fatal = {family for family, count in deaths.items() if count > 1}
            try:
                async with self._judge(memory) as judge:
                    checked = await judge.check_task.remote(task, setup, limit_s, fatal, note)
                if isinstance(checked.outcome, Failure):
                    self._owner.device_context.refuse_if_full()
                return checked
            except Crowded:
                if memory == math.inf:
                    return Checked(NO_ROOM, {})
                memory = math.inf
            except RayActorError:
                family = note.read_text()  # Missing if the judge died before the task ran.
                deaths[family] += 1
                if family in fatal or deaths[OWN] > 1:
                    failure = self._unfinished_check(time.time() - note.stat().st_mtime, limit_s)
                    return Checked(failure, surroundings.known_of(task))
            finally:
                note.unlink(missing_ok=True)

    async def are_current(self, stamps: list[surroundings.Stamps]) -> list[bool]:
        return await asyncio.to_thread(surroundings.are_current, stamps)

    async def run(self, name: str, job: Job) -> LevelResult:
        """A judge and its lease are kept for the next check, until `release`."""
        check = CHECKS[name]
        if check.where is Where.ALL_DEVICES:  # They are reserved.
            return await asyncio.to_thread(check.run, job)
        if check.where is Where.JUDGE:
            await self.dismiss_judge(job.id)
        if job.id not in self._sessions:
            await self._lease_judge(job, _memory_for(job) + check.extra_memory(job))
        return await self._watched(check, job)

    async def dismiss_judge(self, job_id: str) -> None:
        if session := self._sessions.pop(job_id, None):
            await session[1].aclose()

    async def reserve(self, job_id: str) -> None:
        self._reservations[job_id] = await self._memory.lease(math.inf)

    async def unreserve(self, job_id: str) -> None:
        self._reservations.pop(job_id)()

    async def release(self, job_id: str) -> None:
        await self.dismiss_judge(job_id)
        await asyncio.to_thread(
            shutil.rmtree, self._owner.device_context.folder(job_id), ignore_errors=True
        )

    def _unfinished_check(self, ran_s: float, limit_s: float) -> Failure:
        """A task that is sized for a GPU may be too slow for a CPU, and still be valid."""
        too_long = f"runs for over {limit_s:g} s"
        if ran_s >= limit_s and self._owner.device_context.hardware.device == "cpu":
            return Failure("incomplete", f"the reference {too_long} on this CPU: use a GPU")
        return Failure("invalid_task", f"the reference crashes its process, or {too_long}")

    async def _watched(self, check: Check, job: Job) -> LevelResult:
        """A judge may wait long for its turn, but not while nobody else gets anywhere either."""
        judge, device_context = self._sessions[job.id][0], self._owner.device_context
        limit_s = job.budget(check.level).seconds + job.options.profile.stall_s
        reply, wait_s = asyncio.ensure_future(judge.call.remote("run", check.name, job)), limit_s
        while not (await asyncio.wait([reply], timeout=wait_s))[0]:
            if (wait_s := limit_s - device_context.idle_s()) <= 0:
                reply.cancel()
                ray.kill(judge)
                raise RuntimeError(f"the device, or the task, did nothing for {limit_s:g} s")
        if isinstance(reply.exception(), RayActorError):
            raise Lost("its judge died")
        result = reply.result()
        if job.device == "cuda" and result.failure and result.failure.code == "out_of_memory":
            result.failure = await self._lack_of_memory(job, result.failure)
        return result

    async def _lack_of_memory(self, job: Job, failure: Failure) -> Failure:
        """It is the candidate's fault only if the device had all the room that it may use.

        Another program may take or free memory at any time, so that is read before and after.
        """
        if not job.alone:
            raise Crowded(failure.feedback)
        await self._sessions[job.id][0].call.remote("release")
        free = min(self._free_when_alone, hardware.free_bytes(job.device_context.hardware))
        return short_of_memory(free, job.limits.gpu_memory_gib) or failure

    @contextmanager
    def _idle_judges(self) -> Iterator[list[Any]]:
        """In the order in which they will be used."""
        idle = [self._idle.get_nowait() for _ in range(self._idle.qsize())]
        try:
            yield idle
        finally:
            for judge in reversed(idle):
                self._idle.put_nowait(judge)

    async def _rest_idle_judges(self) -> None:
        with self._idle_judges() as idle:
            resting = [judge.call.remote("rest") for judge in idle if judge]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*resting, return_exceptions=True), RELEASE_S)

    async def _lease_judge(self, job: Job, memory: float) -> None:
        held = AsyncExitStack()
        self._sessions[job.id] = await held.enter_async_context(self._judge(memory)), held
        if job.alone:
            self._free_when_alone = hardware.free_bytes(job.device_context.hardware)

    @asynccontextmanager
    async def _judge(self, memory: float) -> AsyncIterator[Any]:
        end_lease = await self._memory.lease(memory)
        judge = await self._idle.get()
        try:
            judge = await _if_alive(judge) or self._new_judge()
            yield judge
        finally:
            try:
                await asyncio.wait_for(judge.call.remote("release"), RELEASE_S)
            except (RayError, TimeoutError):
                ray.kill(judge)
                judge = None
            self._idle.put_nowait(judge)
            end_lease()

    def _new_judge(self) -> Any:
        environment = {
            "CUDA_VISIBLE_DEVICES": self._owner.device_context.hardware.index,
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
            **FEW_QUEUES,
            **STEADY_MALLOC,
        }
        return (
            ray.remote(JudgeActor)
            .options(
                num_cpus=0,
                label_selector={"ray.io/node-id": self._node_id},
                runtime_env={"env_vars": environment},
            )
            .remote(self._owner.device_context)
        )


async def _if_alive(judge: Any) -> Any:
    with suppress(RayError):
        return judge and await judge.__ray_ready__.remote() and judge
    return None


def _memory_for(job: Job) -> float:
    """The reference in float64, and two copies of a case each for the judge and for every side."""
    if job.alone:
        return math.inf
    case_bytes = max(case.nbytes for case in job.task_info.cases) + job.task_info.parameter_bytes
    return CONTEXTS_BYTES + 2 * job.task_info.peak_bytes + (7 if job.champion else 5) * case_bytes
