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

from ray.exceptions import ActorDiedError

from farm.errors import FarmError
from farm.record import Record
from farm.request import Order

WINDOW = 1024  # The most that one driver has in the farm. The rest wait here.
GROUP = 128  # The most in one call.
PAUSE_S = 0.5
CLOSING_S = 10
_STOPPED = "it has stopped, and will judge what it had accepted when it next starts"


class Verification(futures.Future[Record]):
    """A record to come. Call `result()`, await it, or `cancel()` it."""

    def __await__(self) -> Generator[Any, None, Record]:
        return asyncio.wrap_future(self).__await__()


class Outbox:
    """One thread does all the talking. Others only leave it events."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        self._events: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._unsent: deque[tuple[Order, Verification]] = deque()
        self._sent: dict[str, tuple[Order, Verification]] = {}
        self._cancelled: set[str] = set()
        self._resume_at = self._cancel_at = 0.0
        self._close_by = math.inf
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def add(self, order: Order) -> Verification:
        def note_if_cancelled(_: object) -> None:
            if verification.cancelled():
                verification.set_running_or_notify_cancel()
                self._events.put(partial(self._cancelled.add, order.id))

        verification = Verification()
        verification.add_done_callback(note_if_cancelled)
        self._events.put(partial(self._unsent.append, (order, verification)))
        return verification

    def close(self) -> None:
        """Waits until the farm has recorded the cancellations, or it would run them one day."""
        self._events.put(self._cancel_all)
        self._thread.join()

    def _run(self) -> None:
        while time.monotonic() < self._close_by and (self._sent or math.isinf(self._close_by)):
            with contextlib.suppress(queue.Empty):
                self._events.get(timeout=PAUSE_S)()
                for _ in range(self._events.qsize()):
                    self._events.get()()
            self._send_cancellations()
            while time.monotonic() >= self._resume_at and (orders := self._next_group()):
                self._ask(orders, [])

    def _cancel_all(self) -> None:
        self._close_by = time.monotonic() + CLOSING_S
        for _, verification in [*self._unsent, *self._sent.values()]:
            verification.cancel()

    def _send_cancellations(self) -> None:
        """Repeated, as a cancellation can overtake its order, or die with a dispatcher."""
        self._cancelled &= self._sent.keys()
        if self._cancelled and time.monotonic() >= self._cancel_at:
            self._cancel_at = time.monotonic() + PAUSE_S
            self._dispatcher.cancel.remote(list(self._cancelled))

    def _next_group(self) -> list[Order]:
        """In a farm that has plenty of this driver's, it waits for room for a whole group."""
        orders: list[Order] = []
        if WINDOW - len(self._sent) >= GROUP:
            while self._unsent and len(orders) < GROUP:
                order, verification = entry = self._unsent.popleft()
                if not verification.cancelled():
                    self._sent[order.id] = entry
                    orders.append(order)
        return orders

    def _ask(self, orders: list[Order], earlier: list[str]) -> None:
        ids = [*earlier, *(order.id for order in orders)]
        reply = self._dispatcher.verify.remote(orders, earlier).future()
        reply.add_done_callback(lambda _: self._events.put(partial(self._deliver, ids, reply)))

    def _deliver(self, ids: list[str], reply: futures.Future[dict[str, str | None]]) -> None:
        if error := reply.exception():
            why = _STOPPED if isinstance(error, ActorDiedError) else error
            for _, verification in map(self._sent.pop, ids):
                with contextlib.suppress(futures.InvalidStateError):  # It was cancelled.
                    verification.set_exception(FarmError(f"the farm gave no verdict: {why}"))
            return
        answers = reply.result()
        if unfinished := [order_id for order_id in ids if order_id not in answers]:
            self._ask([], unfinished)
        for order_id, record in answers.items():
            order, verification = self._sent.pop(order_id)
            if record:
                with contextlib.suppress(futures.InvalidStateError):
                    verification.set_result(Record.model_validate_json(record))
            else:
                self._unsent.appendleft((order, verification))
                self._resume_at = time.monotonic() + PAUSE_S
