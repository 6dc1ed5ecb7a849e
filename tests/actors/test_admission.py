import asyncio
import math
from unittest.mock import AsyncMock

import pytest

from actors.workers.admission import Admission


@pytest.mark.parametrize(("amount", "vacates"), [(5, False), (6, True)])
def test_idle_judges_make_room_for_a_lease_of_most_of_the_device(amount, vacates):
    vacate = AsyncMock()
    asyncio.run(Admission(10, vacate).lease(amount))
    assert vacate.await_count == vacates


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
