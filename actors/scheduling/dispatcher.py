"""Accepts submissions, has each judged, and has it recorded. Every call is safe to repeat."""

import asyncio
import gc
import logging
from collections import Counter
from collections.abc import Coroutine
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TypeVar

from cachetools import FIFOCache
from pydantic import ValidationError

from actors.cluster import applications
from actors.cluster.ray_errors import describe
from actors.gateway.settings import GatewaySettings
from actors.scheduling.batcher import Batcher
from actors.scheduling.pool_manager import TICK_S
from actors.scheduling.scheduler import Scheduler
from actors.scheduling.verification import Services, Verification
from farm.languages import TORCH
from farm.link.base import Answer
from farm.schema.config import PRIORITIES, Bounds, Options
from farm.schema.errors import CANCELLED, Failure, FarmError, Halt, explain
from farm.schema.record import Record
from farm.submit.request import SerializedRequest
from farm.tasks import TaskSource
from farm.tasks.info import TaskInfo
from farm.tracking.activity import Activity, publish
from farm.tracking.ledger import Outcome

MAX_PLACES = 8192
PLACE_BYTES = 2**15  # A larger submission takes several places.
# A driver that holds fewer is let into a full queue, until that is twice as full.
RESERVED_PLACES = 64
LINGER_S = 0.05  # For the rest of a group, as a call costs more than a verdict at L0.
T = TypeVar("T")
logger = logging.getLogger(__name__)


class Dispatcher:
    async def __init__(self, recorder: Any) -> None:  # type: ignore[misc]
        self._recorder = recorder
        self._accept = Batcher(recorder.accept.remote)
        self._record = Batcher(recorder.record.remote)
        self._home, bounds = await recorder.home.remote(), await recorder.bounds.remote()
        self._scheduler = Scheduler(self._home.root, bounds, self._delete_engines)
        self._services = Services(self._scheduler, recorder)
        self._verifications: dict[str, tuple[Verification, asyncio.Task[None]]] = {}
        self._uncollected = FIFOCache[str, str | FarmError](MAX_PLACES)
        self._places: Counter[str] = Counter()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._ticking = self._closed = False
        gc.set_threshold(
            100_000
        )  # Or it would walk thousands of waiting verifications for each new one.
        self._delete_engines()
        for order in await recorder.pending.remote():
            self._take_off(order)

    async def verify(
        self, orders: list[SerializedRequest], earlier: list[str], caller: str
    ) -> dict[str, Answer]:
        """Waits for any of these orders, or of those with the `earlier` ids, to have a record.

        Answers are by id. An order must be sent again if the queue was full, or the dispatcher has
        restarted. However often it is sent, and by whom, an order has the same record.
        """
        for order in orders:
            if order.id not in self._verifications and order.id not in self._uncollected:
                self._admit(order)
            if order.id in self._verifications:
                self._verifications[order.id][0].callers.add(caller)
        ids = [*earlier, *(order.id for order in orders)]
        flying = [self._verifications[id_][1] for id_ in ids if id_ in self._verifications]
        if len(flying) == len(ids):
            await asyncio.wait(flying, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait(flying, timeout=LINGER_S)
        return {
            id_: self._uncollected.pop(id_, None) for id_ in ids if id_ not in self._verifications
        }

    async def cancel(self, request_ids: list[str], caller: str) -> list[str]:
        """Returns the ids of those that go on, because another caller has sent them too."""
        verifications = [
            self._verifications[id_][0] for id_ in request_ids if id_ in self._verifications
        ]
        for verification in verifications:
            verification.callers.discard(caller)
            if not (verification.callers or verification.cancelled.done()):
                verification.cancelled.set_result(None)
        return [verification.request.id for verification in verifications if verification.callers]

    async def stages(self, batch_id: str, candidate_id: str | None = None) -> dict[str, str]:
        return {
            verification.request.id: verification.stage
            for verification, _ in self._verifications.values()
            if verification.request.batch_id == batch_id
            and candidate_id in (None, verification.request.candidate_id)
        }

    async def is_current(self, record_id: str) -> bool:
        return await self._services.is_current(record_id)

    async def check_task(self, task: TaskSource, options: Options) -> TaskInfo | Failure:
        self._wake()
        try:
            async with self._scheduler.place(options, TORCH.name, "tasks check") as pools:
                setup = options.setup_for(task.region, pools.device)
                return (await pools.check(task, setup, options)).outcome
        except Halt as halt:
            return halt.failure

    async def rebound(self, bounds: Bounds | None) -> None:
        """Returns once the pools that can start have started."""
        self._scheduler.pool_manager.rebound(await self._recorder.bounds.remote(bounds))
        self._wake()
        while self._scheduler.pool_manager.is_starting():
            await asyncio.sleep(0.1)

    async def status(self) -> dict[str, Any]:
        self._wake()
        return {
            "bounds": self._scheduler.pool_manager.bounds.model_dump(),
            "devices": self._devices(),
            "queued": self._queued(),
            "unfinished": len(self._verifications),
            **self._services.meters.report(),
        }

    async def open_gateway(self, settings: GatewaySettings | None) -> None:
        """From here, so that it inherits nothing of a caller's job."""
        await asyncio.to_thread(applications.replace_gateway, settings)

    async def gateway_url(self) -> str | None:
        return await asyncio.to_thread(applications.gateway_url)

    async def close(self) -> None:
        """What is unfinished stays in the inbox, for the farm's next start."""
        self._closed = True
        for task in self._tasks:
            task.cancel()
        self._scheduler.pool_manager.close()

    def _admit(self, order: SerializedRequest) -> None:
        has_few = self._places[order.batch_id] < RESERVED_PLACES
        if not self._closed and self._places.total() < MAX_PLACES * (2 if has_few else 1):
            self._take_off(order)

    def _take_off(self, order: SerializedRequest) -> None:
        self._wake()
        try:
            verification = Verification(order.read_request(), _read_options(order.options))
        except ValidationError as error:
            reason = f"the farm cannot read it, and may be older than its caller: {explain(error)}"
            self._uncollected[order.id] = FarmError(reason)
            return
        places = Counter({order.batch_id: 1 + len(order.request) // PLACE_BYTES})
        self._places += places

        async def fly() -> None:
            try:
                record = await self._see_through(order, verification)
                self._uncollected[order.id] = record.model_dump_json()
            except Exception as error:  # With no answer, its caller would send it again for ever.
                logger.exception("%s could not be recorded", order.id)
                self._uncollected[order.id] = FarmError(f"it was not recorded: {describe(error)}")
            finally:
                self._places -= places
                del self._verifications[order.id]

        self._verifications[order.id] = verification, self._spawn(fly())

    async def _see_through(self, order: SerializedRequest, verification: Verification) -> Record:
        request = verification.request
        constraints = await self._accept((order, request.task and request.task.key))
        if isinstance(constraints, Record):
            return constraints
        sources = [s for s in (request.candidate, request.task and request.task.source) if s]
        recorded = None
        while recorded is None:  # A winner is measured again if the champion has changed.
            record, won = await self._judge_unless_cancelled(verification)
            verification.stage = "recording"
            record.timestamp, record.constraints_active = datetime.now(UTC), constraints
            recorded = await self._record(Outcome(record, sources, won))
        self._services.meters.count_verdict(recorded.verdict)
        return recorded

    async def _judge_unless_cancelled(self, verification: Verification) -> tuple[Record, bool]:
        judging = self._spawn(verification.judge(self._services))
        either: list[asyncio.Future[Any]] = [judging, verification.cancelled]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if judging.done() and not judging.cancelled():
            return judging.result()
        if verification.job_id is None:  # A level that has begun keeps its place until it ends.
            judging.cancel()
        return verification.interrupted(CANCELLED), False

    def _wake(self) -> None:
        """Pools wait for the first call, which may be `farm up` with narrower bounds."""
        if not self._ticking:
            self._ticking = True
            self._scheduler.tick()
            self._spawn(self._tick())

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            try:
                self._scheduler.tick()
                queued, devices = self._queued(), self._devices()
                self._services.meters.gauge(queued, devices)
                activity = Activity(
                    queued=queued, unfinished=len(self._verifications), devices=devices
                )
                await asyncio.to_thread(publish, self._home, activity)
            except Exception:
                logger.exception("the cluster could not be read")

    def _devices(self) -> list[dict[str, Any]]:
        return [pools.report() for pools in self._scheduler.pool_manager.pools]

    def _queued(self) -> dict[str, int]:
        waiting = Counter(
            f.options.priority for f, _ in self._verifications.values() if f.stage == "queued"
        )
        return {priority: waiting[priority] for priority in PRIORITIES}

    def _delete_engines(self) -> None:
        """Those of a pool that has died would hold its GPU for ever."""

        def in_use(job_id: str) -> bool:
            return any(
                verification.job_id == job_id
                for verification, _ in list(self._verifications.values())
            )

        async def soon() -> None:
            await asyncio.sleep(TICK_S)  # By when its verifications have heard.
            await asyncio.to_thread(applications.delete_engines, in_use)

        if not self._closed:
            self._spawn(soon())

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


_read_options = lru_cache(maxsize=256)(Options.model_validate_json)
