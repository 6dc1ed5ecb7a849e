"""The limit on a device's cache of compiled baselines, which grows with every new task."""

import asyncio
import contextlib
import math
import shutil
from pathlib import Path

from actors.workers.admission import Admission

MAX_BYTES = 4 * 2**30
EVERY_S = 60


async def keep_trimmed(cache: Path, memory: Admission) -> None:
    while True:
        await asyncio.sleep(EVERY_S)
        with contextlib.suppress(FileNotFoundError):  # A compiler's draft, gone as it was counted.
            await trim(cache, memory, MAX_BYTES)


async def trim(cache: Path, memory: Admission, most_bytes: int) -> None:
    """Its files refer to one another, so all go, and at a time when no baseline has a lease."""
    if await asyncio.to_thread(_bytes_in, cache) > most_bytes:
        end_lease = await memory.lease(math.inf)
        try:
            await asyncio.to_thread(shutil.rmtree, cache, ignore_errors=True)
            cache.mkdir(exist_ok=True)
        finally:
            end_lease()


def _bytes_in(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*"))
