"""Every check, in the order in which they run."""

from farm.checks.base import Check, Where
from farm.judge.job import Job
from farm.schema.record import Record
from farm.tasks.oversized import oversized_bytes


def _has_ptx(job: Job, record: Record) -> object:
    return record.l1_pass and job.language.has_ptx


def _may_be_proved(job: Job, record: Record) -> object:
    return record.l1_pass and job.options.proof_s > job.language.least_proof_s


def _has_witnesses(job: Job, record: Record) -> object:
    return record.l2_pass and job.proof and job.proof.witnesses


def _ran_on_a_gpu(job: Job, record: Record) -> object:
    ended = record.l2 and record.error_class != "timeout"
    return _has_ptx(job, record) and job.device == "cuda" and ended


def _may_vary(job: Job, record: Record) -> object:
    repeats = record.l2_pass and not job.task_info.random
    return repeats and (job.device == "cuda" or job.task_info.requires)


def _is_right_on_a_gpu(job: Job, record: Record) -> object:
    return record.l2_pass and job.device == "cuda"


def _has_a_place(job: Job, _: Record) -> object:
    return job.task_info.place


def _oversized_bytes(job: Job) -> float:
    return oversized_bytes(job.task_info)


_DEEP = "farm.checks.deep"
# Deep checks that can name a line come first. The last two compare outputs, so need right ones.
CHECKS = {
    check.name: check
    for check in [
        Check("L0", Where.COMPILE_POOL, "farm.checks.parse:parse", level="L0"),
        Check("L1", Where.COMPILE_POOL, "farm.checks.compile:compile_candidate", level="L1"),
        Check(
            "proof",
            Where.COMPILE_POOL,
            "farm.checks.proof.check:check_proof",
            _may_be_proved,
            in_every_profile=True,
            in_background=True,
        ),
        Check("L2", Where.SESSION, "farm.checks.judge:Judge.correctness"),
        Check("L3", Where.SESSION, "farm.checks.judge:Judge.benchmark", level="L3"),
        Check(
            "witness",
            Where.JUDGE,
            "farm.checks.proof.witness:check_witnesses",
            _has_witnesses,
            in_every_profile=True,
        ),
        Check("static", Where.COMPILE_POOL, f"{_DEEP}.static:check_statically", _has_ptx),
        Check("sanitizer", Where.JUDGE, f"{_DEEP}.sanitizers:check_with_sanitizers", _ran_on_a_gpu),
        Check("determinism", Where.JUDGE, f"{_DEEP}.determinism:check_determinism", _may_vary),
        Check(
            "readiness",
            Where.JUDGE,
            f"{_DEEP}.readiness:check_readiness",
            _is_right_on_a_gpu,
            extra_memory=_oversized_bytes,
        ),
        Check("L4", Where.ALL_DEVICES, "serving.benchmark.check:serve_alone", _has_a_place, "L4"),
    ]
}
