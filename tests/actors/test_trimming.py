import asyncio

from actors.workers.admission import Admission
from actors.workers.trimming import trim


def test_a_cache_is_emptied_only_past_its_limit_and_once_nobody_uses_it(tmp_path):
    (tmp_path / "kernel").mkdir()
    (binary := tmp_path / "kernel/cubin").write_bytes(bytes(100_000))

    async def scenario():
        memory = Admission(10, lambda: asyncio.sleep(0))
        end_lease = await memory.lease(1)
        await trim(tmp_path, memory, 200_000)
        trimming = asyncio.create_task(trim(tmp_path, memory, 50_000))
        await asyncio.wait([trimming], timeout=0.2)
        assert binary.exists()
        end_lease()
        await trimming
        await memory.lease(10)

    asyncio.run(scenario())
    assert list(tmp_path.iterdir()) == []
