"""One submission's way through the cascade, on as many devices as it takes."""

import asyncio
import logging
import time
from dataclasses import dataclass, field
from typing import Any

from cachetools import FIFOCache
from ray.exceptions import RayError

from actors.cluster.ray_errors import cause_of, describe
from actors.scheduling.meters import Meters
from actors.scheduling.pools import Pools
from actors.scheduling.scheduler import Scheduler
from farm.cascade import run_cascade
from farm.checks.base import Check, Where
from farm.judge.job import Champion, Job
from farm.schema.config import Options
from farm.schema.errors import ChampionFailed, Failure, Halt, Level, incomplete
from farm.schema.record import Record
from farm.schema.results import LevelResult
from farm.submit.request import Request, new_id
from farm.tracking.champions import champion_key
from farm.verification import retirement
from farm.verification.attempts import Attempts, Setback, setback_of
from farm.verification.provenance import new_record, stamp
from farm.verification.reuse import MAX_KEPT, Reusable
from farm.verification.surroundings import Stamps, digest_of

logger = logging.getLogger(__name__)


@dataclass
class Services:
    """What all verifications share."""

    scheduler: Scheduler
    recorder: Any
    meters: Meters = field(default_factory=Meters)
    reusable: Reusable = field(default_factory=Reusable)
    judged_with: FIFOCache[str, tuple[Pools, Stamps]] = field(
        default_factory=lambda: FIFOCache(MAX_KEPT)
    )
    # Of champions, by their records' ids. Challengers that meet a failure together share one.
    trials: dict[str, asyncio.Future[tuple[Record, bool]]] = field(default_factory=dict)

    async def is_current(self, record_id: str) -> bool:
        """Whether the modules and files that a record was judged with are known to be unchanged."""
        try:
            pools, stamps = self.judged_with[record_id]
            return await pools.is_current(stamps)
        except (KeyError, RayError):
            return False


class Verification:
    def __init__(self, request: Request, options: Options, *, recorded: bool = True) -> None:
        self.request, self.options, self._recorded = request, options, recorded
        self.stage = "queued"
        self.job_id: str | None = None
        self.cancelled: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.callers: set[str] = set()  # It is cancelled when the last of them no longer wants it.
        self._level: Level = "L0"
        self._record: Record | None = None  # Of the latest attempt.
        self._champion: Champion | None = None  # Likewise.
        self._surroundings = ""

    def interrupted(self, failure: Failure) -> Record:
        """Its record as far as it has come. A level that is running goes on with another copy."""
        record = (self._record or new_record(self.request, self.options)).model_copy(deep=True)
        record.interrupt(failure)
        return record

    async def judge(self, services: Services) -> tuple[Record, bool]:
        """Its record, and whether it has earned promotion."""
        attempts, failed_on = Attempts(), None
        blank = new_record(self.request, self.options)
        try:
            if not (self.request.candidate and self.request.task and blank.dsl):
                raise Halt(self.request.failure or Failure("error", "the request is empty"))
            while True:
                self.stage, self._level, queued_at = "queued", "L0", time.monotonic()
                driver, doubted = self.request.batch_id, False
                async with services.scheduler.place(
                    self.options, blank.dsl, driver, failed_on, self.request.task.region
                ) as pools:
                    services.meters.observe("queued", "placed", time.monotonic() - queued_at)
                    record = self._record = blank.model_copy()
                    try:
                        won = await self._attempt(services, pools, record, alone=bool(failed_on))
                        if await pools.vouches_for(record):
                            if self._recorded:
                                services.reusable.offer(record, self._surroundings, won)
                            return record, won
                        reason = f"{record.feedback}\nand then the device failed the canary"
                        setback: Setback = "device" if pools.state == "gone" else "worker"
                    except Exception as error:
                        logger.exception("an attempt at %s failed", self.request.id)
                        reason, setback = describe(error), await _setback(error, pools)
                        doubted = isinstance(cause_of(error), ChampionFailed)
                if doubted and await self._retires_the_champion(services, pools.name):
                    continue
                services.meters.count_setback(setback)
                failed_on = pools
                if failure := attempts.give_up(setback, reason, self._level):
                    raise Halt(failure)
        except Halt as halt:
            return self.interrupted(halt.failure), False
        except Exception as error:  # With no record, its caller would send it again for ever.
            logger.exception("%s could not be placed", self.request.id)
            return self.interrupted(Failure("error", describe(error))), False

    async def _retires_the_champion(self, services: Services, hardware: str | None) -> bool:
        """Raises Halt if this farm cannot verify it, which is neither kernel's fault."""
        assert self._champion
        self.stage, record_id = "champion's trial", self._champion.record_id
        if record_id not in services.trials:
            terms = retirement.trial_of(
                self._champion, self.request, self.options, hardware, self._level
            )
            judging = asyncio.ensure_future(Verification(*terms, recorded=False).judge(services))
            judging.add_done_callback(lambda _: services.trials.pop(record_id))
            services.trials[record_id] = judging
        trial, _ = await asyncio.shield(services.trials[record_id])
        if trial.verdict == "incomplete":
            advice = "Mend that, or roll it back with `farm champion`"
            raise incomplete(
                f"the champion {record_id} cannot run here: {trial.feedback}\n{advice}"
            )
        if reason := retirement.fault_in(trial):
            await services.recorder.retire.remote(record_id, reason)
        return bool(reason)

    async def _attempt(
        self, services: Services, pools: Pools, record: Record, *, alone: bool
    ) -> bool:
        request, options = self.request, self.options
        assert request.candidate and request.task and record.dsl
        self.stage = "task check"
        setup = options.setup_for(request.task.region, pools.device)
        stamp(record, pools.device_context, setup)
        task_info, stamps = await pools.check(request.task, setup, options)
        self._surroundings = digest_of(stamps)
        services.judged_with[record.record_id] = pools, stamps
        if isinstance(task_info, Failure):
            record.fail(task_info)
            return False
        champion = await _champion_for(record, services) if options.profile.competitive else None
        self._champion = champion
        record.champion_id = champion.record_id if champion else None
        if not options.fresh and services.reusable.fill(record, self._surroundings):
            return False
        self.job_id = new_id()
        job = Job(
            self.job_id, request.candidate, record.dsl, request.task, task_info, options,
            pools.device_context, setup, champion, alone, request.seed, request.text_fault,
        )  # fmt: skip

        async def run(check: Check, job: Job) -> LevelResult:
            if self.cancelled.done():
                raise asyncio.CancelledError
            if not check.in_background:
                self.stage, self._level = check.name, check.level
            start = time.monotonic()
            wanted = setup.devices - 1 if setup and check.where is Where.ALL_DEVICES else 0
            neighbours = services.scheduler.neighbours(pools, wanted)
            result = await pools.run(check, job, neighbours)
            outcome = result.failure.verdict if result.failure else "passed"
            services.meters.observe(check.name, outcome, time.monotonic() - start)
            return result

        try:
            return await run_cascade(job, record, run, pools.dismiss_judge)
        finally:
            self.job_id = None
            if not job.text_fault:
                await pools.release(job)


async def _champion_for(record: Record, services: Services) -> Champion | None:
    while champion := await services.recorder.champion.remote(champion_key(record)):
        if not champion.source.changes_vllm:
            break
        promotion = await services.recorder.ask.remote("latest", champion.record_id)
        if not (reason := retirement.outdated_change(promotion, record)):
            break
        await services.recorder.retire.remote(champion.record_id, reason)
    return champion


async def _setback(error: Exception, pools: Pools) -> Setback:
    return setback_of(cause_of(error)) if await pools.is_sound() else "device"
