"""A deep check: are barriers and warp primitives safe in each launch? No GPU is used."""

from farm.judge.job import Job
from farm.judge.runners import runner_for
from farm.runner.protocol import Analyse, Analysed, Compiled, Import
from farm.sandbox.confined import Budget
from farm.schema.errors import Failure, Halt
from farm.schema.results import DeepResult

ENOUGH_S = 15  # No launch is begun after this.
MOST_S = 60


def check_statically(job: Job) -> DeepResult:
    """Only a finding rejects. Stand-ins can break honest host code, so a crash is a warning."""
    result, budget = DeepResult(launches=0), Budget(MOST_S)
    try:
        _analyse(job, result, budget)
    except Halt as halt:
        result.warn(f"the check ended early: {halt.failure.feedback}")
    if not (result.launches or result.warnings):
        result.warn("its host code was seen to launch nothing")
    result.seconds = budget.spent
    if result.finding:
        result.failure = Failure("rejected", result.finding, "race", "L2")
    return result


def _analyse(job: Job, result: DeepResult, budget: Budget) -> None:
    with runner_for(job, "candidate", "compile for analysis") as runner:
        deferred = runner.ask(Import(job.task.entry_point), Compiled, budget).deferred
        for done, case in enumerate(job.task_info.cases):
            if deferred or result.finding:
                break
            if budget.spent > ENOUGH_S:
                result.warn(f"it had time for {done} of {len(job.task_info.cases)} shapes")
                break
            request = Analyse(job.task_info.init_arguments, case.arguments, ENOUGH_S - budget.spent)
            reply = runner.ask(request, Analysed, budget)
            result.launches = (result.launches or 0) + reply.launches
            result.warn(*reply.warnings)
            result.finding, deferred = reply.finding, reply.deferred
    if deferred:
        result.warn(f"some launches are reached only by running it:\n{deferred}")
