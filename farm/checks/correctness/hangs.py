"""Ending a hang early. Waiting out L2's whole budget would stop all timing on that GPU."""

from collections.abc import Callable

from farm.checks.correctness.trials import Trial
from farm.judge.session import Session
from farm.sandbox.confined import Budget
from farm.schema.errors import Halt, OutOfTime, rejection

SHARED_S = 1.5  # A call that outlasts this may only have been waiting for others' kernels.


def try_first(
    session: Session, budget: Budget, required: list[Trial], step: Callable[[Trial], None]
) -> None:
    """It is too slow if, alone on the GPU, it takes more than the required calls can have each."""
    first = required[0]
    if session.job.device != "cuda":
        step(first)
        return
    calls = sum(trial.case.nbytes >= first.case.nbytes for trial in required)

    def ends_within(seconds: float) -> bool:
        session.candidate.patience_s = seconds
        try:
            step(first)
        except Halt as halt:
            if isinstance(halt, OutOfTime) or halt.failure.error_class != "timeout":
                raise
            return False
        finally:
            session.candidate.patience_s = None
        return True

    spent, limit_s = budget.spent, budget.seconds / calls
    if not session.job.autotuned:  # Or its first call has the GPU alone already.
        if ends_within(SHARED_S):
            return
        budget.spent, session.may_hang = spent, True
        session.restart_runners([])
    if not ends_within(limit_s):
        raise rejection(
            "timeout",
            f"its kernels were still running after {limit_s:.2g} s alone on the GPU, and {calls} "
            f"such calls must fit in {budget.seconds:g} s: does a loop or a wait never end?",
        )
    session.may_hang = False
