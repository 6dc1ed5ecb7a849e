"""The five gates, in order. A candidate stops at its first failure."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

from farm.judge.job import Job
from farm.languages import most_demanding
from farm.schema.errors import LEVELS, Failure, Level
from farm.schema.record import Record
from farm.schema.results import CompileResult, DeepCheck, DeepResult, LevelResult

Stage = Level | DeepCheck


async def run_cascade(
    job: Job, record: Record, run: Callable[[Stage, Job], Awaitable[LevelResult]]
) -> bool:
    """Fills in the record. True if the candidate has earned promotion."""

    async def climb(*levels: Level) -> None:
        nonlocal job
        for level in levels:
            if record.verdict != "passed" or level > job.options.last_level:
                return
            if level == "L2" and (failure := _built_for_another_gpu(job)):
                record.fail(failure)
                return
            record.add(level, result := await run(level, job))
            if isinstance(result, CompileResult) and not job.language.has_kernels:
                record.dsl = result.language or record.dsl  # Which of several, only L2 shows.
            if (language := most_demanding(job.dsl, record.dsl)) and language != job.dsl:
                job = replace(job, dsl=language)  # Its text did not show it.
            if failure := result.failure:
                record.fail(replace(failure, level=failure.level or level))
            else:
                record.set_passed(level, True)

    await climb(*LEVELS[:-1])
    if job.options.deep or (job.options.profile.deep and record.l3_pass):
        for check in _deep_checks(job, record):
            result = await run(check, job)
            assert isinstance(result, DeepResult)
            record.deep = (record.deep or {}) | {check: result}
            if result.failure:
                if record.l2_pass is not False:
                    record.fail(result.failure)
                break
    if job.task_info.place:
        await climb("L4")
    return record.verdict == "passed" and bool(record.confirmation and record.confirmation.holds)


def _built_for_another_gpu(job: Job) -> Failure | None:
    gpu = job.device_context.hardware
    if not gpu.arch or job.arch == gpu.arch:
        return None
    return Failure(
        "incomplete",
        f"it was built for --arch {job.arch}, and the {gpu.name} is {gpu.arch}: leave --arch out, "
        "or choose a GPU with --hardware",
    )


def _deep_checks(job: Job, record: Record) -> Iterator[DeepCheck]:
    """Those that can name a line come first. The last two compare outputs, so need right ones."""
    on_gpu, has_ptx = job.device == "cuda", record.l1_pass and job.language.has_ptx
    if has_ptx:
        yield "static"
    if has_ptx and on_gpu and record.l2 and record.error_class != "timeout":
        yield "sanitizer"
    if record.l2_pass and (on_gpu or job.task_info.requires):
        yield "determinism"
    if record.l2_pass and on_gpu:
        yield "readiness"
