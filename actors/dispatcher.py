"""Takes submissions, walks each through the cascade on a device, and has it recorded."""

import asyncio
import logging
from collections import OrderedDict
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import ray
from ray.exceptions import RayTaskError

from actors.pools import Pools
from farm.cascade import run_cascade
from farm.config import Options
from farm.dsl import Dsl
from farm.errors import Failure, Halt, Level, incomplete
from farm.home import Home
from farm.job import Job
from farm.provenance import new_record, reuse_key, stamp
from farm.record import Record
from farm.results import LevelResult
from farm.sandbox.channel import shorten
from farm.submission import Request, new_id
from farm.tasks import TaskSource
from farm.tasks.facts import Facts
from farm.tracking.champions import title_of

ATTEMPTS = 3
MAX_REUSABLE = 10_000
logger = logging.getLogger(__name__)


@dataclass
class Flight:
    batch_id: str
    stage: str = "queued"
    cancelled: bool = False


class Dispatcher:
    def __init__(self, home: Home, recorder: Any) -> None:
        self._home, self._recorder = home, recorder
        self._flights: dict[str, Flight] = {}
        self._reusable: OrderedDict[str, Record] = OrderedDict()
        self._finished = 0
        self._pools = [
            Pools(
                "cuda",
                node["NodeID"],
                max(1, int(node["Resources"].get("CPU", 1)) // gpus),
                home.root,
            )
            for node in ray.nodes()
            if node["Alive"] and (gpus := int(node["Resources"].get("GPU", 0)))
            for _ in range(gpus)
        ]
        if not self._pools:
            self._add_cpu_pools()

    async def verify(self, request: Request, options: Options) -> Record:
        flight = self._flights[request.id] = Flight(request.batch_id)
        sources = [s for s in (request.candidate, request.task and request.task.source) if s]
        try:
            recorded = None
            while recorded is None:  # A winner is measured again if the champion has changed.
                record, won = await self._judge(request, options, flight)
                record.timestamp = datetime.now(UTC)
                recorded = await self._recorder.record.remote(record, sources, won)
            self._finished += 1
            return recorded
        finally:
            del self._flights[request.id]

    async def check_task(self, task: TaskSource, options: Options) -> Facts | Failure:
        try:
            pools = await self._choose(options, "torch")
        except Halt as halt:
            return halt.failure
        return await pools.facts(task, pools.setup_for(task, options), options)

    async def cancel(self, request_id: str) -> None:
        """Takes effect before the next level."""
        if flight := self._flights.get(request_id):
            flight.cancelled = True

    async def stages(self, batch_id: str | None = None) -> list[str]:
        return [f.stage for f in self._flights.values() if batch_id in (None, f.batch_id)]

    async def status(self) -> dict[str, Any]:
        sites = await asyncio.gather(*(pools.site() for pools in self._pools))
        return {
            "devices": [site.hardware.name for site in sites],
            "in_progress": len(self._flights),
            "finished": self._finished,
            **await self._recorder.status.remote(),
        }

    async def close(self) -> None:
        await asyncio.gather(*(p.bench.close.remote() for p in self._pools), return_exceptions=True)

    async def _judge(
        self, request: Request, options: Options, flight: Flight
    ) -> tuple[Record, bool]:
        for attempt in range(ATTEMPTS):
            record = new_record(request, options)
            try:
                return record, await self._attempt(
                    request, options, flight, record, alone=attempt > 0
                )
            except Halt as halt:
                record.fail(halt.failure)
                return record, False
            except Exception as error:
                logger.exception("attempt %d at %s failed", attempt + 1, request.id)
                cause = error.cause if isinstance(error, RayTaskError) else error
                record.fail(Failure("error", shorten(f"{type(cause).__name__}: {cause}")))
        return record, False

    async def _attempt(
        self, request: Request, options: Options, flight: Flight, record: Record, *, alone: bool
    ) -> bool:
        if not (request.candidate and request.task and record.dsl):
            raise Halt(request.failure or Failure("error", "the request is empty"))
        pools = await self._choose(options, record.dsl)
        pools.jobs += 1
        try:
            async with pools.slots:
                _refuse_if_cancelled(flight)
                flight.stage = "task check"
                site = await pools.site()
                setup = pools.setup_for(request.task, options)
                stamp(record, site, setup)
                facts = await pools.facts(request.task, setup, options)
                if isinstance(facts, Failure):
                    raise Halt(facts)
                champion = None
                if options.profile.competitive:
                    champion = await self._recorder.champion.remote(title_of(record))
                record.champion_id = champion.record_id if champion else None
                job = Job(
                    new_id(),
                    request.candidate,
                    record.dsl,
                    request.task,
                    facts,
                    options,
                    site,
                    setup,
                    champion,
                    alone,
                    request.seed,
                )
                return await self._run_or_reuse(pools, job, flight, record)
        finally:
            pools.jobs -= 1

    async def _run_or_reuse(self, pools: Pools, job: Job, flight: Flight, record: Record) -> bool:
        key = reuse_key(record)
        if not (job.options.fresh or record.replay_of) and (earlier := self._reusable.get(key)):
            record.reuse(earlier)
            return False

        async def run(level: Level) -> LevelResult:
            _refuse_if_cancelled(flight)
            flight.stage = level
            return await pools.run(level, job, record)

        try:
            won = await run_cascade(job, record, run)
        finally:
            await pools.bench.release.remote(job.id)
        if record.verdict in ("passed", "rejected") and not (won or record.replay_of):
            self._reusable[key] = record
            if len(self._reusable) > MAX_REUSABLE:
                self._reusable.popitem(last=False)
        return won

    async def _choose(self, options: Options, dsl: Dsl) -> Pools:
        has_gpu = any(pools.device == "cuda" for pools in self._pools)
        if options.device == "cuda" and not has_gpu:
            raise incomplete("--device cuda was asked for, and the farm has no GPU")
        device = "cuda" if has_gpu and options.device != "cpu" and dsl != "cpp" else "cpu"
        if not any(pools.device == device for pools in self._pools):
            self._add_cpu_pools()
        suitable = [pools for pools in self._pools if pools.device == device]
        if wanted := options.hardware:
            names = [(await pools.site()).hardware.name for pools in suitable]
            suitable = [
                p for p, name in zip(suitable, names, strict=True) if wanted.lower() in name.lower()
            ]
            if not suitable:
                raise incomplete(
                    f"the farm has no {wanted}; it has {', '.join(sorted(set(names)))}"
                )
        return min(suitable, key=lambda pools: pools.jobs)

    def _add_cpu_pools(self) -> None:
        node = max(
            (n for n in ray.nodes() if n["Alive"]), key=lambda n: n["Resources"].get("CPU", 0)
        )
        cores = max(1, int(node["Resources"].get("CPU", 1)))
        self._pools.append(Pools("cpu", node["NodeID"], cores, self._home.root))


def _refuse_if_cancelled(flight: Flight) -> None:
    if flight.cancelled:
        raise incomplete("cancelled by its caller")
