"""The gateway's dealings with the farm. It keeps nothing that a restart could lose."""

import asyncio
from datetime import UTC, datetime
from typing import Any

from cachetools import FIFOCache

from actors.gateway.protocol import Evaluation, Reply, reply_to
from farm.schema.config import Options
from farm.schema.errors import FarmError
from farm.schema.record import GATEWAY_BATCH, Record
from farm.submit.request import Request, SerializedRequest
from farm.submit.resumption import Resumption, sent_again

ANSWER_SHARE = 0.8  # Of its timeout, after which a caller is told to poll: its own is as long.
REMEMBERED_BYTES = 2**26
_CALLER = "gateway"


class QueueFull(Exception):
    """The farm accepts no more for now."""


class GatewayService:
    """A task id stands for its latest record, on every route."""

    def __init__(self, dispatcher: Any, recorder: Any, options: Options) -> None:
        self._dispatcher, self._recorder, self._options = dispatcher, recorder, options
        self._recent = FIFOCache[str, str](REMEMBERED_BYTES, len)  # Records as JSON.
        self._waiting: set[asyncio.Task[Record | None]] = set()
        self._sending: dict[str, int] = {}  # How many evaluations of each task id are unanswered.

    async def evaluate(self, evaluation: Evaluation) -> Reply:
        """The same evaluation again, as after a timeout, joins the first or gets its record."""
        answer = asyncio.create_task(self._verify(evaluation))
        self._waiting.add(answer)
        answer.add_done_callback(self._waiting.discard)
        await asyncio.wait([answer], timeout=ANSWER_SHARE * evaluation.timeout)
        if not answer.done():
            return Reply(task_id=evaluation.task_id, status="processing")
        if not (record := answer.result()):
            raise QueueFull
        return reply_to(record)

    async def look_up(self, task_id: str) -> Reply | Record | None:
        """A Reply for one that has not finished."""
        stages = await self._dispatcher.stages.remote(GATEWAY_BATCH, task_id)
        if stages or task_id in self._sending:
            queued = set(stages.values()) <= {"queued"}
            return Reply(task_id=task_id, status="pending" if queued else "processing")
        return await self._latest(task_id)

    async def cancel(self, task_id: str) -> bool:
        unfinished = await self._dispatcher.stages.remote(GATEWAY_BATCH, task_id)
        await self._dispatcher.cancel.remote(list(unfinished), _CALLER)
        return bool(unfinished)

    async def health(self) -> dict[str, Any]:
        status = await self._dispatcher.status.remote()
        working = sum(device["state"] == "in service" for device in status["devices"])
        return {
            "status": "healthy" if working else "unhealthy",
            "gpu_status": {"in_service": working, "total": len(status["devices"])},
            "queue_status": {"pending": sum(status["queued"].values())},
            "active_tasks": status["unfinished"],
        }

    async def _latest(self, task_id: str) -> Record | None:
        if remembered := self._recent.get(task_id):
            return Record.model_validate_json(remembered)
        return await self._recorder.ask.remote("latest", task_id, GATEWAY_BATCH)

    async def _verify(self, evaluation: Evaluation) -> Record | None:
        options, asked_at = evaluation.options(self._options), datetime.now(UTC)
        request = await asyncio.to_thread(evaluation.request)
        if not evaluation.force_refresh:
            request = Resumption(options, []).identify(request)
        task_id = evaluation.task_id
        self._sending[task_id] = self._sending.get(task_id, 0) + 1
        try:
            while record := await self._send(request, options):
                if record.timestamp >= asked_at or await self._still_stands(record):
                    self._recent[task_id] = record.model_dump_json()
                    return record
                request = sent_again(request)
            return None
        finally:
            if others := self._sending.pop(task_id) - 1:
                self._sending[task_id] = others

    async def _send(self, request: Request, options: Options) -> Record | None:
        order = SerializedRequest.of(request, options.model_dump_json())
        answer = (await self._dispatcher.verify.remote([order], [], _CALLER))[order.id]
        if isinstance(answer, FarmError):
            raise answer
        return Record.model_validate_json(answer) if answer else None

    async def _still_stands(self, stored: Record) -> bool:
        """Not if it was not judged, or lacked a module, or its task's files or id's code differ."""
        if reply_to(stored).status != "completed" or stored.error_class == "import":
            return False
        if stored.hardware and not await self._dispatcher.is_current.remote(stored.record_id):
            return False
        latest = await self._latest(stored.candidate_id)
        return latest is not None and latest.record_id == stored.record_id
