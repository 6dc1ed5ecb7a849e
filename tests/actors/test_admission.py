import asyncio
import math

from actors.admission import Admission


def test_a_lease_of_the_whole_device_is_not_overtaken_by_small_ones():
    async def scenario():
        order = []

        async def vacate():
            order.append("vacated")

        memory = Admission(10, vacate)

        async def use(name, amount):
            end = await memory.lease(amount)
            order.append(name)
            end()

        end_first = await memory.lease(4)
        waiting = [
            asyncio.create_task(use(*lease)) for lease in (("whole", math.inf), ("small", 1))
        ]
        await asyncio.sleep(0)
        assert order == []
        end_first()
        await asyncio.gather(*waiting)
        return order

    assert asyncio.run(scenario()) == ["vacated", "whole", "small"]
