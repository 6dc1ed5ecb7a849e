"""The five gates, in order. A candidate stops at its first failure."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Literal

from farm.dsl import WITH_PTX
from farm.errors import LEVELS, Level
from farm.job import Job
from farm.record import Record
from farm.results import LevelResult, StaticResult

Stage = Level | Literal["static"]


async def run_cascade(
    job: Job, record: Record, run: Callable[[Stage], Awaitable[LevelResult]]
) -> bool:
    """Fills in the record. True if the candidate has earned promotion."""

    async def climb(*levels: Level) -> None:
        for level in levels:
            if record.verdict == "passed" and level <= job.options.last_level:
                record.add(level, result := await run(level))
                if failure := result.failure:
                    record.fail(replace(failure, level=failure.level or level))
                else:
                    record.set_passed(level, True)

    await climb(*LEVELS[:-1])
    due = job.options.deep or (job.options.profile.deep and record.l3_pass)
    if due and record.l1_pass and job.dsl in WITH_PTX:
        result = await run("static")
        assert isinstance(result, StaticResult)
        record.deep = {"static": result}
        if result.failure and record.l2_pass is not False:
            record.fail(result.failure)
    if job.facts.place:
        await climb("L4")
    return record.verdict == "passed" and bool(record.confirmation and record.confirmation.holds)
