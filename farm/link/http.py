"""Calls to a gateway over HTTP, which outlast its restarts."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import urllib3
from pydantic_core import from_json

from farm.link.messages import COLLECT_S
from farm.schema.errors import FarmError, shorten

PATIENCE_S = 90.0  # For a gateway that has stopped answering. Ray Serve restarts one sooner.
RETRY_S = 0.5
_TIMEOUT = urllib3.Timeout(connect=10, read=COLLECT_S + 40)
_FROM_A_PROXY = (502, 503, 504)
T = TypeVar("T")


class Unavailable(FarmError):
    """The gateway did not answer this call, and may answer the next."""


class Http:
    """The token goes in a header, and so is in no error and in no log of URLs."""

    def __init__(self, address: str) -> None:
        try:
            url = urllib3.util.parse_url(address)
        except urllib3.exceptions.LocationParseError:
            raise FarmError("a gateway's address must be http://HOST:PORT/TOKEN") from None
        prefix, _, token = (url.path or "").rstrip("/").rpartition("/")
        self.url = f"{url.scheme}://{url.netloc}{prefix}"
        if not token:
            raise FarmError(
                f"{self.url} has no token: give a gateway as http://HOST:PORT/TOKEN, or a Ray "
                "cluster as HOST:PORT or ray://HOST:10001, and not by its job server"
            )
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._pool = urllib3.PoolManager(
            headers=headers, timeout=_TIMEOUT, retries=False, maxsize=8
        )
        self.closed = threading.Event()

    def close(self) -> None:
        self.closed.set()
        self._pool.clear()

    def post(self, route: str, body: str) -> Any:
        """One attempt. It returns a response of 200 or 429."""
        try:
            response = self._pool.request("POST", f"{self.url}/farm/{route}", body=body.encode())
        except urllib3.exceptions.HTTPError as error:
            raise Unavailable(f"cannot reach the farm at {self.url}: {error}") from None
        if response.status in (200, 429):
            return response
        reason = response.data.decode(errors="replace")
        with suppress(ValueError, KeyError, TypeError):
            reason = str(from_json(reason)["detail"])
        kind = Unavailable if response.status in _FROM_A_PROXY else FarmError
        raise kind(f"{self.url} answered {response.status}: {shorten(reason)}")

    def persist(self, attempt: Callable[[], T]) -> T:
        """Repeats an attempt until the gateway answers, or has been away for PATIENCE_S."""
        deadline = math.inf
        while True:
            try:
                return attempt()
            except Unavailable:
                deadline = min(deadline, time.monotonic() + PATIENCE_S)
                if time.monotonic() >= deadline or self.closed.wait(RETRY_S):
                    raise
