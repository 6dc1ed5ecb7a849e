"""A link through a child process, which joins Ray in the caller's place.

Ray ends any process whose cluster has been gone for a minute, and runs none of its handlers.
"""

import contextlib
import itertools
import multiprocessing
import os
import queue
import subprocess
import tempfile
import threading
from concurrent.futures import Future
from typing import Any

from farm.host.children import child_environment, last_line, python_module
from farm.link.base import CLOSED, STOPPED, Link
from farm.schema.errors import FarmError


class Relay(Link):
    """Only its own threads use the pipe, so that Ctrl-C never tears a message."""

    def __init__(self, address: str | None, *, start: bool) -> None:
        self._pipe, far_end = multiprocessing.Pipe()
        self._unsent: queue.SimpleQueue[tuple[Any, ...] | None] = queue.SimpleQueue()
        self._replies: dict[int, Future[Any]] = {}
        self._numbers, self._lock = itertools.count(), threading.Lock()
        self._ending: str | None = None
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            with far_end:
                self._process = subprocess.Popen(
                    [*python_module("actors.client.relay_server"), str(far_end.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=child_environment(os.environ),
                    pass_fds=[far_end.fileno()],
                    start_new_session=True,  # It must outlive a Ctrl-C, to cancel the work.
                )
            try:
                self._join(address, start)
            except (EOFError, ConnectionError):
                self._process.wait()
                os.lseek(log.fileno(), 0, os.SEEK_SET)
                raise FarmError(f"cannot reach the farm: {last_line(log.read())}") from None
        self._threads = [threading.Thread(target=f, daemon=True) for f in (self._write, self._read)]
        for thread in self._threads:
            thread.start()

    def send(self, actor: str, method: str, *arguments: Any) -> Future[Any]:
        reply: Future[Any] = Future()
        with self._lock:
            if self._ending:
                reply.set_exception(FarmError(self._ending))
            else:
                self._replies[number := next(self._numbers)] = reply
                self._unsent.put((number, actor, method, *arguments))
        return reply

    def close(self) -> None:
        self._end(CLOSED)
        for thread in self._threads:
            thread.join()
        self._pipe.close()

    def _join(self, address: str | None, start: bool) -> None:
        try:
            self._pipe.send((address, start))
            if refusal := self._pipe.recv():
                self._process.wait()
                raise refusal
        except BaseException:
            self._pipe.close()
            raise

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            try:
                while request := self._unsent.get():
                    self._pipe.send(request)
            finally:
                self._pipe.send(None)  # A fork of the caller may hold the pipe open.

    def _read(self) -> None:
        try:
            with contextlib.suppress(EOFError, OSError):
                while True:
                    self._deliver(*self._pipe.recv())
        finally:
            self._end(STOPPED)
            self._process.wait()

    def _deliver(self, number: int, result: Any, error: FarmError | None) -> None:
        with self._lock:
            reply = self._replies.pop(number, None)
        if reply:
            reply.set_exception(error) if error else reply.set_result(result)

    def _end(self, reason: str) -> None:
        with self._lock:
            self._ending = self._ending or reason
            unanswered, self._replies = self._replies, {}
        self._unsent.put(None)
        for reply in unanswered.values():
            reply.set_exception(FarmError(reason))
