"""The guard against luck where L3 decides: a winner must win again, in new processes."""

import time
from contextlib import closing
from dataclasses import replace

from farm.checks.benchmark.check import benchmark
from farm.checks.benchmark.intervals import CONFIRMING_CONFIDENCE, repeated_speedup
from farm.checks.correctness.check import check_correctness
from farm.judge.job import Job
from farm.judge.session import Session
from farm.schema.errors import Failure
from farm.schema.results import Confirmation

ROUNDS = 4


def confirm(job: Job) -> Confirmation | Failure:
    """Each round begins with L2, in which a new runner tunes and shows its kernels."""
    profile = job.options.profile.model_copy(update={"ncu": False, "l3_rounds": 1})
    job = replace(job, options=job.options.model_copy(update={"profile": profile}))
    start, over_baseline, over_champion = time.monotonic(), [], []
    for _ in range(ROUNDS):
        with closing(Session(job)) as session:
            if failure := check_correctness(session).failure:
                return _on_a_second_look(replace(failure, level="L2"))
            result = benchmark(session)
        if result.failure and result.failure.error_class != "regression":
            return _on_a_second_look(result.failure)
        assert result.speedup_vs_baseline and result.speedup_vs_champion
        over_baseline.append(result.speedup_vs_baseline.value)
        over_champion.append(result.speedup_vs_champion.value)
    return Confirmation(
        seconds=time.monotonic() - start,
        speedup_vs_baseline=repeated_speedup(over_baseline, CONFIRMING_CONFIDENCE),
        speedup_vs_champion=repeated_speedup(over_champion, CONFIRMING_CONFIDENCE),
    )


def _on_a_second_look(failure: Failure) -> Failure:
    note = "It had passed once, and failed when it was verified again before promotion."
    return replace(failure, feedback=f"{failure.feedback}\n{note}")
