"""Who may hold memory on a device."""

import asyncio
from collections.abc import Awaitable, Callable


class Admission:
    """First come, first served, so that a large lease is not starved by small ones."""

    def __init__(self, capacity: float, vacate: Callable[[], Awaitable[None]]) -> None:
        """`vacate` frees what is held without a lease, for one who takes most of the device."""
        self.capacity = self._free = capacity
        self._vacate = vacate
        self._queue = asyncio.Lock()
        self._returned = asyncio.Event()

    async def lease(self, wanted: float) -> Callable[[], None]:
        """Returns the function that ends the lease. One too large for the device has it alone."""
        amount = int(min(wanted, self.capacity))
        async with self._queue:
            while self._free < amount:
                self._returned.clear()
                await self._returned.wait()
            if amount > self.capacity / 2:
                await self._vacate()
            self._free -= amount

        def end() -> None:
            self._free += amount
            self._returned.set()

        return end
