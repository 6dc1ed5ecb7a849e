"""Which stages run, and in what order."""

import asyncio
from functools import partial
from types import SimpleNamespace

import pytest
from harness import outcome

from farm import Record
from farm.cascade import run_cascade
from farm.host.hardware import Hardware
from farm.judge.job import Job
from farm.schema.config_files import load_options
from farm.schema.errors import LEVELS, Failure
from farm.schema.proofs import ProofResult
from farm.schema.results import (
    BenchmarkResult,
    CorrectnessResult,
    DeepResult,
    LevelResult,
    ServingResult,
)
from farm.sources.source import Source
from farm.tasks import TaskSource

CORRECTNESS = partial(CorrectnessResult, seed=0, interpreted=False)
KINDS = {"L2": CORRECTNESS, "L3": BenchmarkResult, "L4": ServingResult}
DEEP = "static sanitizer determinism readiness"


@pytest.mark.parametrize(
    ("terms", "failing", "stages", "expected"),
    [
        ("full cuda", "", f"L0 L1 L2 L3 {DEEP} L4", "passed"),
        ("full cpu", "", "L0 L1 L2 L3 static L4", "passed"),
        ("full cuda", "static", "L0 L1 L2 L3 static", "rejected L2 race"),
        ("full cuda", "sanitizer", "L0 L1 L2 L3 static sanitizer", "rejected L2 race"),
        ("full cuda", "readiness", f"L0 L1 L2 L3 {DEEP}", "rejected L2 race"),
        ("full cuda", "L3", "L0 L1 L2 L3", "rejected L3 crash"),
        ("rl cuda", "", "L0 L1 L2 L3", "passed"),
        ("rl cuda --deep", "L1", "L0 L1", "rejected L1 crash"),
        ("rl cuda --deep", "L2", "L0 L1 L2 static sanitizer", "rejected L2 crash"),
        ("rl cuda --deep", "L2 static", "L0 L1 L2 static", "rejected L2 crash"),
    ],
)
def test_the_deep_checks_place(terms, failing, stages, expected):
    assert climb(terms, failing) == (stages, expected)


@pytest.mark.parametrize(
    ("arch", "expected"),
    [("sm_90", ("L0 L1 L2 L3", "passed")), ("sm_103", ("L0 L1", "incomplete"))],
)
def test_what_was_built_for_another_gpu_is_not_run_or_blamed(arch, expected):
    assert climb("rl cuda", "", arch) == expected


def climb(terms, failing, arch="sm_90"):
    """The stages that run, and the outcome."""
    profile, device, *asked = terms.split()
    job = Job(
        "job",
        Source(text=""),
        "cuda",
        TaskSource("rms_norm"),
        SimpleNamespace(place=True, requires=None, random=None),
        load_options(profile, deep=bool(asked), arch=arch),
        SimpleNamespace(hardware=Hardware(device, "H100", 1, arch="sm_90")),
    )
    record, ran = Record(record_id="r", candidate_id="c", batch_id="b"), []

    async def run(check, _):
        if check.in_background:
            return ProofResult()
        ran.append(stage := check.name)
        kind = KINDS.get(stage, LevelResult) if stage in LEVELS else DeepResult
        fault = ("crash",) if stage in LEVELS else ("race", "L2")
        return kind(failure=Failure("rejected", "why", *fault) if stage in failing else None)

    asyncio.run(run_cascade(job, record, run))
    return " ".join(ran), outcome(record)
