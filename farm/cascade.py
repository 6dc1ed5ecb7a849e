"""The five gates and the deep checks, in order. A candidate stops at its first failure."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from farm.checks import promotion
from farm.checks.base import Check
from farm.checks.registry import CHECKS
from farm.checks.targets import built_for_another_gpu
from farm.judge.job import Job
from farm.languages import most_demanding
from farm.schema.proofs import ProofResult
from farm.schema.record import Record
from farm.schema.results import (
    BenchmarkResult,
    CompileResult,
    CorrectnessResult,
    DeepResult,
    LevelResult,
)


async def run_cascade(
    job: Job,
    record: Record,
    run: Callable[[Check, Job], Awaitable[LevelResult]],
    dismiss_judge: Callable[[Job], Awaitable[None]] | None = None,
) -> bool:
    """Fills in the record. True if the candidate has earned promotion."""
    background: asyncio.Future[LevelResult] | None = None
    try:
        for check in CHECKS.values():
            if background and check.is_deep:
                if dismiss_judge and not background.done():
                    await dismiss_judge(job)
                job, background = _add(record, check, await background, job), None
            if not (_is_due(check, job, record) and check.applies(job, record)):
                continue
            if check.in_background:
                background = asyncio.ensure_future(run(check, job))
            elif check.name == "L2" and (failure := built_for_another_gpu(job)):
                record.fail(failure)
            else:
                job = _add(record, check, await run(check, job), job)
    finally:
        if background:
            background.cancel()
    return promotion.is_earned(record)


def _add(record: Record, check: Check, result: LevelResult, job: Job) -> Job:
    if isinstance(result, ProofResult):
        record.proof = result.held_against(record.l2)
        return replace(job, proof=record.proof)
    if isinstance(result, DeepResult):
        _add_deep_check(record, check, result)
        return job
    _add_level(record, check, result)
    return _informed(job, record, result)


def _is_due(check: Check, job: Job, record: Record) -> bool:
    """With `--deep`, the deep checks also run after a level has failed, as they may say why."""
    if not check.is_deep:
        return record.verdict == "passed" and check.level <= job.options.last_level
    routine = check.in_every_profile and check.level <= job.options.last_level
    asked = routine or job.options.deep or (job.options.profile.deep and record.l3_pass)
    return bool(asked) and not any(result.failure for result in (record.deep or {}).values())


def _add_level(record: Record, check: Check, result: LevelResult) -> None:
    record.add(check.level, result)
    if failure := result.failure:
        record.fail(replace(failure, level=failure.level or check.level))
    else:
        record.set_passed(check.level, True)


def _add_deep_check(record: Record, check: Check, result: DeepResult) -> None:
    record.deep = (record.deep or {}) | {check.name: result}
    if result.failure and record.l2_pass is not False:
        record.fail(result.failure)


def _informed(job: Job, record: Record, result: LevelResult) -> Job:
    """With what a level has found out, such as a language that its text did not show."""
    if isinstance(result, CompileResult):
        job = replace(job, autotuned=result.autotuned, survey=result.survey)
        if not job.language.has_kernels:
            record.dsl = result.language or record.dsl  # Which of several, only L2 shows.
    elif isinstance(result, CorrectnessResult):
        job = replace(job, folds_weights=result.folds_weights)
    elif isinstance(result, BenchmarkResult):
        job = replace(job, benchmark=result)
    return replace(job, dsl=most_demanding(job.dsl, record.dsl) or job.dsl)
