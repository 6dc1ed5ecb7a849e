"""Answers that wait for their callers. A restart loses them, and the callers then send again."""

import asyncio
import contextlib
from typing import Any

from cachetools import TTLCache
from ray.exceptions import RayError

from actors.cluster.ray_errors import describe
from farm.link.base import Answer
from farm.link.messages import COLLECT_S, Collected
from farm.schema.errors import FarmError
from farm.submit.request import SerializedRequest

MAX_CALLERS = 10_000
ABANDONED_S = 300


class Mailbox:
    """One caller's requests, from when the gateway takes them until their answers are collected."""

    def __init__(self, dispatcher: Any, caller: str) -> None:
        self._dispatcher, self._caller = dispatcher, caller
        self._unanswered: set[str] = set()
        self._answers: dict[str, Answer] = {}
        self._arrived = asyncio.Event()
        self._following: set[asyncio.Task[None]] = set()

    def submit(self, orders: list[SerializedRequest]) -> None:
        if new := [order for order in orders if not self._knows(order.id)]:
            self._unanswered.update(order.id for order in new)
            self._following.add(task := asyncio.create_task(self._follow(new)))
            task.add_done_callback(self._following.discard)

    async def collect(self, ids: list[str]) -> Collected:
        """Waits for any answer. `ids` are those that the caller believes to be here."""
        if not (lost := [id_ for id_ in ids if not self._knows(id_)]):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._arrived.wait(), COLLECT_S)
        collected = Collected(records=dict.fromkeys(lost))
        for id_, answer in self._answers.items():
            if isinstance(answer, FarmError):
                collected.errors[id_] = str(answer)
            else:
                collected.records[id_] = answer
        self._answers.clear()
        self._arrived.clear()
        return collected

    def _knows(self, request_id: str) -> bool:
        return request_id in self._unanswered or request_id in self._answers

    async def _follow(self, orders: list[SerializedRequest]) -> None:
        ids, earlier = [order.id for order in orders], list[str]()
        while ids:
            try:
                answers = await self._dispatcher.verify.remote(orders, earlier, self._caller)
            except RayError as error:
                reason = f"the farm did not answer: {describe(error)}"
                answers = dict.fromkeys(ids, FarmError(reason))
            self._unanswered -= answers.keys()
            self._answers |= answers
            self._arrived.set()
            orders, ids = [], [id_ for id_ in ids if id_ not in answers]
            earlier = ids


class Mailboxes:
    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        self._by_caller = TTLCache[str, Mailbox](MAX_CALLERS, ABANDONED_S)

    def of(self, caller: str) -> Mailbox:
        mailbox = self._by_caller.get(caller) or Mailbox(self._dispatcher, caller)
        self._by_caller[caller] = mailbox  # Which renews its time.
        return mailbox
