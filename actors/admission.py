"""Who may hold memory on a device."""

import asyncio
from collections.abc import Callable


class Admission:
    """First come, first served, so that a large lease is not starved by small ones."""

    def __init__(self, capacity: float) -> None:
        self.capacity = self._free = capacity
        self._queue = asyncio.Lock()
        self._returned = asyncio.Event()

    async def lease(self, wanted: float) -> Callable[[], None]:
        """Returns the function that ends the lease. One too large for the device has it alone."""
        amount = int(min(wanted, self.capacity))
        async with self._queue:
            while self._free < amount:
                self._returned.clear()
                await self._returned.wait()
            self._free -= amount

        def end() -> None:
            self._free += amount
            self._returned.set()

        return end
