"""Keeps a pair of pools on every device that the farm may use, as nodes come and go."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, RayError

from actors.cluster.ray_errors import describe
from actors.scheduling.pools import Pools
from farm.schema.config import Bounds, Device

TICK_S = 1
RESTART_PAUSE_S = 10  # After a pool has failed to start.
START_S = 30  # A pool that takes longer is waiting for a GPU that somebody else holds.


class PoolManager:
    def __init__(self, home: Path, bounds: Bounds, changed: Callable[[Pools], None]) -> None:
        self.bounds, self._home, self._changed = bounds, home, changed
        self._tending: dict[Pools, asyncio.Task[None]] = {}
        # These stay set, so that work waits for a GPU that has left and is not interpreted.
        self.expects_gpus = False
        self.seen: set[tuple[Device, str]] = set()
        self.wants_cpu = False

    @property
    def pools(self) -> list[Pools]:
        return list(self._tending)

    def is_starting(self) -> bool:
        recent = time.monotonic() - START_S
        return any(p.state == "starting" and p.created_at > recent for p in self._tending)

    def rebound(self, bounds: Bounds) -> None:
        if bounds != self.bounds:
            self.bounds, self.expects_gpus, self.seen = bounds, False, set()
            self.reconcile()

    def reconcile(self) -> None:
        labels = self.bounds.labels
        nodes = [n for n in ray.nodes() if n["Alive"] and labels.items() <= n["Labels"].items()]
        for pools in self.pools:
            if pools.node_id and pools.node_id not in (node["NodeID"] for node in nodes):
                self._retire(pools)
        gpus = sum(int(node["Resources"].get("GPU", 0)) for node in nodes)
        if self.bounds.gpus is not None:
            gpus = min(gpus, self.bounds.gpus)
        self.expects_gpus |= gpus > 0
        self._keep("cuda", [labels] * gpus)
        with_cores = sorted(filter(_cores, nodes), key=lambda node: (-_cores(node), node["NodeID"]))
        hosts = with_cores[: int(self.wants_cpu)] if self.expects_gpus else with_cores
        self._keep("cpu", [{"ray.io/node-id": node["NodeID"]} for node in hosts])

    def close(self) -> None:
        for pools in self.pools:
            self._retire(pools)

    def _keep(self, device: Device, selectors: list[dict[str, str]]) -> None:
        """Of too many, those that work are the ones to stay."""
        of_the_kind = [pools for pools in self._tending if pools.device == device]
        for pools in sorted(of_the_kind, key=lambda p: (p.state != "in service", -p.jobs)):
            if pools.selector in selectors:
                selectors.remove(pools.selector)
            else:
                self._retire(pools)
        for selector in selectors:
            pools = Pools(device, selector, self._home)
            self._tending[pools] = asyncio.create_task(self._tend(pools))

    def _retire(self, pools: Pools) -> None:
        self._tending.pop(pools).cancel()
        pools.end()
        self._changed(pools)

    async def _tend(self, pools: Pools) -> None:
        try:
            await pools.start()
            while True:
                self.seen.add((pools.device, pools.name))
                self._changed(pools)
                await asyncio.sleep(TICK_S)
                try:
                    await pools.tend()
                except ActorUnavailableError:
                    continue  # Ray has yet to decide whether it is dead.
        except RayError as error:
            if pools.state == "starting":
                pools.state, pools.reason = "gone", describe(error).splitlines()[-1]
                await asyncio.sleep(RESTART_PAUSE_S)
            self._retire(pools)


def _cores(node: dict[str, Any]) -> float:
    return node["Resources"].get("CPU", 0)
