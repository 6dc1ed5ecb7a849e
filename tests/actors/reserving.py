"""A driver for test_neighbours.py: two real pools of one node stand for its two GPUs."""

import asyncio
import sys
from pathlib import Path

import pytest
import ray
from ray.exceptions import RayError

from actors.scheduling.pools import Pools


async def main(home):
    one, other = both = [Pools("cpu", {}, home) for _ in range(2)]
    await asyncio.gather(*(pools.start() for pools in both))
    events = []

    async def serve(own, neighbour, job_id):
        async with own.reserved_with([neighbour], job_id):
            events.append(job_id)
            await asyncio.sleep(0.05)
            events.append(job_id)

    crossing = [serve(*both[:: (-1) ** number], str(number)) for number in range(6)]
    await asyncio.wait_for(asyncio.gather(*crossing), 120)
    assert events[::2] == events[1::2], f"two jobs held the devices at once: {events}"

    assert await other.is_sound()  # The canary is an L2, and a second one is quick.
    async with one.reserved_with([other], "served"):
        waiting = asyncio.ensure_future(other.is_sound())
        assert not (await asyncio.wait([waiting], timeout=3))[0], "it ran on a reserved device"
    assert await waiting

    with pytest.raises(RayError):
        async with one.reserved_with([other], "robbed"):
            other.end()
            with pytest.raises(RayError):
                while True:
                    await other.tend()
    async with asyncio.timeout(60), one.reserved_with([], "next"):
        print("all is well")


if __name__ == "__main__":
    ray.init(sys.argv[1])
    asyncio.run(main(Path(sys.argv[2])))
