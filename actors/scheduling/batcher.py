"""Many callers' items in one call, so that they share its round trip and its fsync."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")
MAX_ITEMS = 256


class Batcher(Generic[Item, Answer]):
    """A lone item goes at once. Those that arrive meanwhile go together next."""

    def __init__(self, call: Callable[[list[Item]], Awaitable[list[Answer]]]) -> None:
        self._call = call
        self._waiting: list[tuple[Item, asyncio.Future[Answer]]] = []
        self._sender: asyncio.Task[None] | None = None

    async def __call__(self, item: Item) -> Answer:
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((item, answer))
        if not self._sender or self._sender.done():
            self._sender = asyncio.create_task(self._send())
        return await asyncio.shield(answer)

    async def _send(self) -> None:
        while self._waiting:
            items, futures = zip(*self._waiting[:MAX_ITEMS], strict=True)
            del self._waiting[:MAX_ITEMS]
            try:
                for future, answer in zip(futures, await self._call(list(items)), strict=True):
                    future.set_result(answer)
            except Exception as error:  # noqa: BLE001
                for future in futures:
                    future.set_exception(error)
