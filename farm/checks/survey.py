"""The end of L1 for a region: finding the candidate's branches, and building for L2's sizes.

It has time of its own, so that a kernel which specialises on a size keeps its compile budget.
"""

from farm.judge.job import Job
from farm.judge.runners import runner_for
from farm.runner.protocol import Compiled, CompileFurther, Contract, FindGroups, Import
from farm.sandbox.channel import Done
from farm.sandbox.confined import Budget, Confined
from farm.schema.errors import Halt, shorten
from farm.schema.results import MAX_NAME, Survey
from farm.tasks.constants import constants_in

SEARCH_S = 4  # Of a core.
COMPILE_S = 20  # No build is begun after this.
_MOST_S = 60  # For either, where one call or one build is slow.


def is_surveyed(job: Job) -> bool:
    """Only where L2 will run it."""
    runs = job.options.last_level >= "L2" and (job.device == "cuda" or job.language.cpu_mode)
    return bool(runs and not job.task_info.imported and job.language.has_ptx)


def survey_sizes(job: Job, compiler: Confined | None) -> Survey:
    """`compiler` is the runner that has built it for the fixed shapes, if they could be reached."""
    contract = Contract(job.task, job.task_info, job.device, constants_in(job.candidate))
    found = _find_groups(job, contract)
    if compiler and job.language.builds_each_shape:
        request = CompileFurther(contract, found, job.sizes_seed, COMPILE_S)
        try:
            compiler.ask(request, Done, Budget(_MOST_S, allowance=0))
        except Halt as halt:
            if halt.failure.level == "L1":  # Anything else may come from the stand-ins.
                raise
    return found


def _find_groups(job: Job, contract: Contract) -> Survey:
    budget = Budget(_MOST_S)
    try:
        with runner_for(job, "candidate", "survey") as runner:
            if not (why := runner.ask(Import(job.task.entry_point), Compiled, budget).deferred):
                return runner.ask(FindGroups(contract, SEARCH_S), Survey, budget)
    except Halt as halt:
        why = halt.failure.feedback
    return Survey(cut_short=shorten(f"its host code cannot run without a GPU: {why}", MAX_NAME))
