"""Gives waiting work the next free place on a device that suits it."""

import asyncio
import heapq
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from actors.scheduling.pool_manager import PoolManager
from actors.scheduling.pools import Pools
from actors.scheduling.queue import FairQueue
from farm.languages import LANGUAGES, Dsl
from farm.schema.config import Bounds, Device, Options
from farm.schema.errors import Failure, Halt, incomplete


class Need(NamedTuple):
    device: Device
    hardware: str
    patience_s: float
    avoid: str | None  # The pools on which it has just failed.
    devices: int  # Of one node, at L4.

    def fits(self, device: Device, name: str) -> bool:
        return device == self.device and self.hardware.lower() in name.lower()


class Scheduler:
    def __init__(self, home: Path, bounds: Bounds, lost: Callable[[], None]) -> None:
        self.pool_manager = PoolManager(home, bounds, self._changed)
        self._lost = lost
        self._queue: FairQueue[Need, asyncio.Future[Pools]] = FairQueue()
        self._unserved_since: dict[Need, float] = {}

    @asynccontextmanager
    async def place(
        self,
        options: Options,
        dsl: Dsl,
        driver: str,
        avoid: Pools | None = None,
        region: str | None = None,
    ) -> AsyncIterator[Pools]:
        device = self._device_for(options, dsl)
        setup = options.setup_for(region, device) if options.last_level == "L4" else None
        need = Need(
            device,
            options.hardware or "",
            options.profile.patience_s,
            avoid.id if avoid else None,
            setup.devices if setup else 1,
        )
        turn = asyncio.get_running_loop().create_future()
        self._queue.put(turn, options.priority, driver, need)
        self._assign()
        try:
            yield await turn
        finally:
            if turn.done() and not turn.cancelled() and not turn.exception():
                turn.result().jobs -= 1
                self._assign()

    def neighbours(self, pools: Pools, count: int) -> list[Pools]:
        """At most so many devices like this one on its node, the least busy first."""
        alike = (p for p in self._working() if p is not pools and _group(p) == _group(pools))
        return heapq.nsmallest(count, alike, key=lambda pools: pools.jobs)

    def tick(self) -> None:
        """Follows the cluster, and turns away what no device will take."""
        self.pool_manager.reconcile()
        now = time.monotonic()
        unserved = [need for need in self._queue.needs() if not self._suitable(need)]
        self._unserved_since = {need: self._unserved_since.get(need, now) for need in unserved}
        for need, since in self._unserved_since.items():
            if failure := self._hopeless(need, now - since):
                while turn := self._queue.take(need.__eq__):
                    if not turn.done():
                        turn.set_exception(Halt(failure))

    def _device_for(self, options: Options, dsl: Dsl) -> Device:
        if options.device == "cuda" and not self.pool_manager.expects_gpus:
            raise incomplete("--device cuda was asked for, and the farm has no GPU")
        wants_gpu = options.device != "cpu" and LANGUAGES[dsl].targets_gpu
        if wants_gpu and self.pool_manager.expects_gpus:
            return "cuda"
        self.pool_manager.wants_cpu = True
        return "cpu"

    def _changed(self, pools: Pools) -> None:
        if pools.state == "gone":
            self._lost()
        self._assign()

    def _assign(self) -> None:
        free = [pools for pools in self._working() if pools.jobs < pools.slots]
        while free:
            pools = min(free, key=lambda pools: pools.jobs / pools.slots)
            turn = self._queue.take(partial(self._may_take, pools))
            if turn and not turn.done():
                pools.jobs += 1
                turn.set_result(pools)
            if not turn or pools.jobs == pools.slots:
                free.remove(pools)

    def _may_take(self, pools: Pools, need: Need) -> bool:
        if pools.id == need.avoid:
            return self._suitable(need) == [pools]
        if need.devices > 1:
            return pools in self._suitable(need)
        return need.fits(pools.device, pools.name)

    def _suitable(self, need: Need) -> list[Pools]:
        """Where no node has enough devices, any can take the candidate as far as L3."""
        fitting = [pools for pools in self._working() if need.fits(pools.device, pools.name)]
        sizes = Counter(map(_group, fitting))
        return [pools for pools in fitting if sizes[_group(pools)] >= need.devices] or fitting

    def _working(self) -> Iterator[Pools]:
        return (pools for pools in self.pool_manager.pools if pools.state == "in service")

    def _hopeless(self, need: Need, waited_s: float) -> Failure | None:
        names = sorted(name for device, name in self.pool_manager.seen if device == need.device)
        unknown = names and not any(need.fits(need.device, name) for name in names)
        if unknown and not self.pool_manager.is_starting():
            return incomplete(f"the farm has no {need.hardware}; it has {', '.join(names)}").failure
        reasons = {
            p.reason for p in self.pool_manager.pools if p.device == need.device and p.reason
        }
        why = "; ".join(sorted(reasons)) or "none is free within the farm's bounds"
        if reasons and not names and not self.pool_manager.is_starting():
            return Failure("error", f"no device has been able to start: {why}")
        if waited_s < need.patience_s:
            return None
        return Failure("error", f"no device could take it for {need.patience_s:g} s: {why}")


def _group(pools: Pools) -> tuple[str, str]:
    """Devices that can serve one engine together."""
    return pools.node_id, pools.name
