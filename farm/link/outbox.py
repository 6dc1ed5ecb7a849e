"""A driver's submissions on their way to the dispatcher, which it sends only so fast."""

import asyncio
import contextlib
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent import futures
from functools import partial
from typing import Any

from pydantic import ValidationError

from farm.link.base import CLOSED, DISPATCHER, Answer, Link
from farm.schema.errors import FarmError, explain
from farm.schema.record import Record
from farm.submit.request import SerializedRequest, new_id

WINDOW = 1024  # The most that one driver has in the farm. The rest wait here.
GROUP = 128  # The most in one call.
PAUSE_S = 0.5
CLOSING_S = 10


class RecordFuture(futures.Future[Record]):
    """A record to come. Call `result()`, await it, or `cancel()` it."""

    def __await__(self) -> Generator[Any, None, Record]:
        return asyncio.wrap_future(self).__await__()


class Outbox:
    """One thread does all the talking. Others only leave it events."""

    def __init__(self, link: Link) -> None:
        self._link, self._caller = link, new_id()
        self._closed, self._closing = False, threading.Lock()
        self._events: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._unsent: deque[tuple[SerializedRequest, RecordFuture]] = deque()
        self._sent: dict[str, tuple[SerializedRequest, RecordFuture]] = {}
        self._cancelled: set[str] = set()
        self._resume_at = self._cancel_at = 0.0
        self._close_by = math.inf
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def add(self, order: SerializedRequest) -> RecordFuture:
        def note_if_cancelled(_: object) -> None:
            if verification.cancelled():
                verification.set_running_or_notify_cancel()
                self._events.put(partial(self._cancelled.add, order.id))

        verification = RecordFuture()
        verification.add_done_callback(note_if_cancelled)
        with self._closing:
            if self._closed:
                raise FarmError(CLOSED)
            self._events.put(partial(self._unsent.append, (order, verification)))
        return verification

    def close(self) -> None:
        """Waits until the farm has recorded the cancellations, or it would run them one day."""
        with self._closing:
            self._closed = True
            self._events.put(self._cancel_all)
        self._thread.join()

    def _run(self) -> None:
        while time.monotonic() < self._close_by and (self._sent or math.isinf(self._close_by)):
            try:
                self._take_turn()
            except BaseException as error:  # noqa: BLE001
                self._fail_all(error)

    def _take_turn(self) -> None:
        with contextlib.suppress(queue.Empty):
            self._events.get(timeout=PAUSE_S)()
            for _ in range(self._events.qsize()):
                self._events.get()()
        self._send_cancellations()
        while time.monotonic() >= self._resume_at and (orders := self._next_group()):
            self._ask(orders, [])

    def _fail_all(self, error: BaseException) -> None:
        """Nobody must wait for a record that this thread has lost track of."""
        waiting = [*self._unsent, *self._sent.values()]
        self._unsent.clear()
        self._sent.clear()
        for _, verification in waiting:
            _settle(verification, FarmError(f"the farm gave no verdict: {error!r}"))

    def _cancel_all(self) -> None:
        self._close_by = time.monotonic() + CLOSING_S
        for _, verification in [*self._unsent, *self._sent.values()]:
            verification.cancel()

    def _send_cancellations(self) -> None:
        """Repeated, as a cancellation can overtake its order, or die with a dispatcher."""
        self._cancelled &= self._sent.keys()
        if self._cancelled and time.monotonic() >= self._cancel_at:
            self._cancel_at = time.monotonic() + PAUSE_S
            reply = self._link.send(DISPATCHER, "cancel", list(self._cancelled), self._caller)
            reply.add_done_callback(lambda _: self._events.put(partial(self._let_go, reply)))

    def _let_go(self, reply: futures.Future[list[str]]) -> None:
        """Of those that go on for another caller."""
        for request_id in [] if reply.exception() else reply.result():
            self._sent.pop(request_id, None)

    def _next_group(self) -> list[SerializedRequest]:
        """In a farm that has plenty of this driver's, it waits for room for a whole group."""
        orders: list[SerializedRequest] = []
        if WINDOW - len(self._sent) >= GROUP:
            while self._unsent and len(orders) < GROUP:
                order, verification = entry = self._unsent.popleft()
                if not verification.cancelled():
                    self._sent[order.id] = entry
                    orders.append(order)
        return orders

    def _ask(self, orders: list[SerializedRequest], earlier: list[str]) -> None:
        ids = [*earlier, *(order.id for order in orders)]
        reply = self._link.send(DISPATCHER, "verify", orders, earlier, self._caller)
        reply.add_done_callback(lambda _: self._events.put(partial(self._deliver, ids, reply)))

    def _deliver(self, ids: list[str], reply: futures.Future[dict[str, Answer]]) -> None:
        error = reply.exception()
        answers = dict.fromkeys(ids, FarmError(str(error))) if error else reply.result()
        awaited = [request_id for request_id in ids if request_id in self._sent]
        if unfinished := [request_id for request_id in awaited if request_id not in answers]:
            self._ask([], unfinished)
        for request_id in filter(answers.__contains__, awaited):
            order, verification = self._sent[request_id]
            if answer := answers[request_id]:
                _settle(verification, answer)
            else:
                self._unsent.appendleft((order, verification))
                self._resume_at = time.monotonic() + PAUSE_S
            del self._sent[request_id]


def _settle(verification: RecordFuture, answer: str | FarmError) -> None:
    with contextlib.suppress(futures.InvalidStateError):  # It was cancelled.
        if isinstance(answer, FarmError):
            verification.set_exception(answer)
            return
        try:
            verification.set_result(Record.model_validate_json(answer))
        except ValidationError as error:
            reason = f"its record cannot be read, so the farm may be newer: {explain(error)}"
            verification.set_exception(FarmError(reason))
