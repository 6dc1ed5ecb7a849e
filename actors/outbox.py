"""A driver's submissions on their way to the dispatcher, which it sends only so fast."""

import asyncio
import contextlib
import threading
import time
from collections import deque
from collections.abc import Generator
from concurrent import futures
from functools import partial
from typing import Any

from ray.exceptions import RayError

from farm.errors import FarmError
from farm.record import Record
from farm.submission import Order

WINDOW = 1024  # The most that one driver has in the farm. The rest wait here.
PAUSE_S = 0.5
CLOSING_S = 10


class Verification(futures.Future[Record]):
    """A record to come. Call `result()`, await it, or `cancel()` it."""

    def __await__(self) -> Generator[Any, None, Record]:
        return asyncio.wrap_future(self).__await__()


class Outbox:
    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        self._changed = threading.Condition()
        self._unsent: deque[tuple[Order, Verification]] = deque()
        self._sent: dict[str, Verification] = {}
        self._cancelled: set[str] = set()  # Of those sent.
        self._resume_at = self._cancel_at = 0.0
        self._open = True
        self._sender = threading.Thread(target=self._send, daemon=True)
        self._sender.start()

    def add(self, order: Order) -> Verification:
        verification = Verification()
        verification.add_done_callback(partial(self._finished, order.id))
        with self._changed:
            self._unsent.append((order, verification))
            self._changed.notify_all()
        return verification

    def close(self) -> None:
        """Waits until the farm has recorded the cancellations, or it would run them one day."""
        with self._changed:
            unfinished = [*(verification for _, verification in self._unsent), *self._sent.values()]
        for verification in unfinished:
            verification.cancel()
        with self._changed:
            self._changed.wait_for(lambda: not self._sent, CLOSING_S)
            self._open = False
            self._changed.notify_all()
        self._sender.join(CLOSING_S)

    def _send(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(self._has_work, PAUSE_S)
                if not self._open:
                    return
                cancelled = self._take_cancelled()
                due = self._unsent.popleft() if self._may_send() else None
                if due and not due[1].cancelled():
                    self._sent[due[0].id] = due[1]
                else:
                    due = None
            if cancelled:
                self._dispatcher.cancel.remote(cancelled)
            if due:
                reply = self._dispatcher.verify.remote(due[0]).future()
                reply.add_done_callback(partial(self._deliver, *due))

    def _has_work(self) -> bool:
        must_cancel = self._cancelled and time.monotonic() >= self._cancel_at
        return bool(must_cancel or self._may_send() or not self._open)

    def _may_send(self) -> bool:
        has_room = len(self._sent) < WINDOW and time.monotonic() >= self._resume_at
        return bool(self._unsent) and has_room

    def _take_cancelled(self) -> list[str]:
        """Repeated, as a cancellation can overtake its order, or die with a dispatcher."""
        if not self._cancelled or time.monotonic() < self._cancel_at:
            return []
        self._cancel_at = time.monotonic() + PAUSE_S
        return list(self._cancelled)

    def _finished(self, order_id: str, verification: futures.Future[Record]) -> None:
        if verification.cancelled():
            verification.set_running_or_notify_cancel()
            with self._changed:
                self._cancelled |= {order_id} & self._sent.keys()
                self._changed.notify_all()

    def _deliver(
        self, order: Order, verification: Verification, reply: futures.Future[Record | None]
    ) -> None:
        refused = not reply.exception() and reply.result() is None
        with self._changed:
            del self._sent[order.id]
            self._cancelled.discard(order.id)
            if refused:
                self._unsent.appendleft((order, verification))
                self._resume_at = time.monotonic() + PAUSE_S
            self._changed.notify_all()
        with contextlib.suppress(futures.InvalidStateError):  # It was cancelled.
            try:
                if record := reply.result():
                    verification.set_result(record)
            except RayError as error:
                verification.set_exception(FarmError(f"the farm gave no verdict: {error}"))
