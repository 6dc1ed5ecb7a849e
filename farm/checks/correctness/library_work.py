"""Finding an answer that a library computes where no watch sees it.

That may be cuBLAS called from C++, or torch in a C++ thread or under torch.compile. The candidate
runs once more, with its own kernels built to return at once. Only the same answer there rejects it.
"""

import re
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, TypeVar

from farm.checks.correctness.trials import telling_families
from farm.judge.session import Session
from farm.runner.protocol import Called
from farm.sandbox.confined import Budget
from farm.schema.errors import Halt, rejection
from farm.tasks.info import OWN, Case

T = TypeVar("T")
_COMPUTES_NOTHING = re.compile(r"memset$|memcpy$|FillFunctor")
_PATIENCE_S = 3  # With idle kernels, a host that waits for one may wait for ever.


def refuse_unwatched_work(session: Session, cases: list[Case], budget: Budget) -> None:
    """For cases that have been run, so that a call neither builds nor tunes."""
    suspects = [case for case in cases if _uses_a_library(session, case, budget)]
    if not suspects:
        return
    job = replace(session.job, rebuild="idle", folds_weights=session.folds_weights)
    patience, families = (
        Budget(_PATIENCE_S + budget.spent),
        telling_families(job.task_info.families),
    )
    with closing(Session(job, seed=session.seed)) as idle, suppress(_Needed):
        _unless_needed(idle.start_runner, "candidate", patience)

        def is_right_when_idle(case: Case, family: str) -> bool:
            with session.shared_gpu(long=True):
                arguments = session.checker.draw(case, family)
                real = session.candidate.call(case, arguments, budget)
                reply = _unless_needed(idle.candidate.seek, case, arguments, real.outputs, patience)
            # Other launches mean that it has noticed, and fallen back on the library.
            return reply.torch_made_the_answer and _launched(reply) == _launched(real.reply)

        for case in suspects:
            is_right_when_idle(case, families[0])  # A first call may tune, or fill a cache.
            if all(is_right_when_idle(case, family) for family in families):
                raise rejection(
                    "no_kernel",
                    f"a library computes the answer; its own kernels are idle or only copy at "
                    f"{case.shape.label} (--allow-library admits wrappers of library kernels)",
                )


class _Needed(Exception):
    """It fails without its kernels."""


def _unless_needed(function: Callable[..., T], *arguments: Any) -> T:
    try:
        return function(*arguments)
    except Halt:
        raise _Needed from None


def _uses_a_library(session: Session, case: Case, budget: Budget) -> bool:
    with session.shared_gpu(long=session.steps_are_long):
        reply = session.candidate.call(case, session.checker.draw(case, OWN), budget).reply
    others = _launched(reply) - {kernel.name for kernel in reply.kernels}
    return not all(map(_COMPUTES_NOTHING.search, others))


def _launched(reply: Called) -> set[str]:
    return set(reply.activity.by_kernel_us if reply.activity else ())
