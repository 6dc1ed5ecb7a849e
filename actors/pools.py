"""A device's two pools, as the dispatcher holds them."""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import ray

from actors.bench_pool import BenchPool
from actors.compile_pool import CompilePool
from farm.config import Device, Options, ServingSetup
from farm.errors import Failure, Level
from farm.job import Job
from farm.record import Record
from farm.results import LevelResult
from farm.sandbox.site import Site
from farm.tasks import TaskSource
from farm.tasks.facts import Facts

MAX_TASKS_KEPT = 1024


class Pools:
    def __init__(self, device: Device, node_id: str, cores: int, home: Path) -> None:
        self.device = device
        self.jobs = 0  # Assigned and not finished.
        # Enough to keep every core compiling while every judge is busy.
        self.slots = asyncio.Semaphore(2 * cores)
        placed = {"num_cpus": 0, "max_restarts": -1, "label_selector": {"ray.io/node-id": node_id}}
        self.bench = (
            ray.remote(BenchPool)
            .options(num_gpus=int(device == "cuda"), **placed)
            .remote(device, cores, [home])
        )
        self.compiler = ray.remote(CompilePool).options(max_concurrency=cores, **placed).remote()
        self._checks: OrderedDict[Hashable, asyncio.Future[Facts | Failure]] = OrderedDict()

    async def site(self) -> Site:
        return await self.bench.site.remote()

    def setup_for(self, task: TaskSource, options: Options) -> ServingSetup | None:
        return None if task.source else options.setup_for(task.name, self.device)

    async def facts(
        self, task: TaskSource, setup: ServingSetup | None, options: Options
    ) -> Facts | Failure:
        """A task is checked once, however many of its candidates are waiting."""
        limit_s = options.profile.budgets_s["L2"]
        key = (task.sha256 or task.name, setup and setup.model_dump_json(), limit_s)
        if key not in self._checks:
            self._checks[key] = asyncio.ensure_future(
                self.bench.check_task.remote(task, setup, limit_s)
            )
            if len(self._checks) > MAX_TASKS_KEPT:
                self._checks.popitem(last=False)
        try:
            return await asyncio.shield(self._checks[key])
        except Exception:
            self._checks.pop(key, None)
            raise

    async def run(self, level: Level, job: Job, record: Record) -> LevelResult:
        call: Any
        match level:
            case "L0":
                call = self.compiler.parse.remote(job)
            case "L1":
                call = self.compiler.compile.remote(job)
            case "L2":
                call = self.bench.correctness.remote(job, bool(record.l1 and record.l1.autotuned))
            case "L3":
                call = self.bench.benchmark.remote(job.id)
            case "L4":
                call = self.bench.serve.remote(job, record.l3)
        return await call
