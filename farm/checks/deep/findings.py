"""What the deep checks share. Only a finding rejects: whatever else goes wrong is a warning."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from farm.judge.job import Job
from farm.judge.session import Session
from farm.sandbox.confined import Budget
from farm.schema.errors import ErrorClass, Failure, Halt, shorten
from farm.schema.results import DeepResult
from farm.tasks.info import Case


class Finding(Exception):
    def __init__(self, error_class: ErrorClass, text: str) -> None:
        self.failure = Failure("rejected", shorten(text), error_class, "L2")


@contextmanager
def reporting_findings(result: DeepResult) -> Iterator[None]:
    start = time.monotonic()
    try:
        yield
    except Finding as finding:
        result.finding, result.failure = finding.failure.feedback, finding.failure
    except Halt as halt:
        result.warn(f"the check ended early: {halt.failure.feedback}")
    result.seconds = time.monotonic() - start


@contextmanager
def new_session(job: Job) -> Iterator[tuple[Session, list[Case]]]:
    """The candidate in a new runner, and the cases that it supports."""
    budget = job.budget("L2")
    with closing(Session(job)) as session:
        candidate = session.start_runner("candidate", budget)
        yield session, [case for case in job.task_info.cases if candidate.supports(case, budget)]


def is_crowding(halt: Halt) -> bool:
    return halt.failure.code in ("out_of_memory", "over_limit")


def patience_after(first: Budget) -> Budget:
    """For a call that has been made once, so that running past it is a hang."""
    return Budget(10 + 20 * first.spent)
