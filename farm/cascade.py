"""The five gates, in order. A candidate stops at its first failure."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from farm.errors import LEVELS, Level
from farm.job import Job
from farm.record import Record
from farm.results import LevelResult


async def run_cascade(
    job: Job, record: Record, run: Callable[[Level], Awaitable[LevelResult]]
) -> bool:
    """Fills in the record. True if the candidate has earned promotion."""
    final_gate: Level = "L4" if job.facts.place else "L3"
    for level in (level for level in LEVELS if level <= min(final_gate, job.options.last_level)):
        result = await run(level)
        record.add(level, result)
        if failure := result.failure:
            record.fail(replace(failure, level=failure.level or level))
            return False
        record.set_passed(level, True)
    return bool(record.confirmation and record.confirmation.holds)
