"""The gateway's dealings with the farm. It keeps nothing that a restart could lose."""

import asyncio
from typing import Any

from cachetools import FIFOCache

from actors.gateway.protocol import BATCH_ID, Evaluation, Reply, reply_to
from farm.config import Options
from farm.record import Record
from farm.request import Order
from farm.resumption import Resumption

ANSWER_SHARE = 0.8  # Of its timeout, after which a caller is told to poll: its own is as long.
MAX_REMEMBERED = 10_000


class QueueFull(Exception):
    """The farm accepts no more for now."""


class Desk:
    def __init__(self, dispatcher: Any, recorder: Any, options: Options) -> None:
        self._dispatcher, self._recorder, self._options = dispatcher, recorder, options
        self._recent = FIFOCache[str, Reply](MAX_REMEMBERED)
        self._waiting: set[asyncio.Task[Reply | None]] = set()

    async def evaluate(self, evaluation: Evaluation) -> Reply:
        """The same evaluation again, as after a timeout, joins the first or gets its record."""
        self._recent.pop(evaluation.task_id, None)
        answer = asyncio.create_task(self._verify(evaluation))
        self._waiting.add(answer)
        answer.add_done_callback(self._waiting.discard)
        await asyncio.wait([answer], timeout=ANSWER_SHARE * evaluation.timeout)
        if not answer.done():
            return Reply(task_id=evaluation.task_id, status="processing")
        if not (reply := answer.result()):
            raise QueueFull
        return reply

    async def look_up(self, task_id: str) -> Reply | None:
        if stages := await self._dispatcher.stages.remote(BATCH_ID, task_id):
            queued = set(stages.values()) == {"queued"}
            return Reply(task_id=task_id, status="pending" if queued else "processing")
        if reply := self._recent.get(task_id):
            return reply
        record = await self.record(task_id)
        return reply_to(record) if record else None

    async def record(self, task_id: str) -> Record | None:
        return await self._recorder.ask.remote("latest", task_id, BATCH_ID)

    async def cancel(self, task_id: str) -> bool:
        unfinished = await self._dispatcher.stages.remote(BATCH_ID, task_id)
        await self._dispatcher.cancel.remote(list(unfinished))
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

    async def _verify(self, evaluation: Evaluation) -> Reply | None:
        options = evaluation.options(self._options)
        request = await asyncio.to_thread(evaluation.request)
        if not evaluation.force_refresh:
            request = Resumption(options, []).identify(request)
        order = Order.of(request, options.model_dump_json())
        if not (record := (await self._dispatcher.verify.remote([order], []))[order.id]):
            return None
        reply = self._recent[evaluation.task_id] = reply_to(Record.model_validate_json(record))
        return reply
