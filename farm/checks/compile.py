"""L1: does it build for the target, and could it launch there? No GPU is used."""

from farm.checks.survey import is_surveyed, survey_sizes
from farm.checks.targets import building_for_target
from farm.host import toolchain
from farm.judge.job import Job
from farm.judge.runners import reporting_to, runner_for
from farm.languages import LANGUAGES, Language, Mode
from farm.runner.protocol import Compile, Compiled, Import
from farm.sandbox.allowance import ALLOWANCE_S
from farm.sandbox.confined import Budget
from farm.schema.errors import Halt, OutOfTime, incomplete, rejection
from farm.schema.results import CompileResult

MAX_BYTES_WITH_VALUES = 2**26


def compile_candidate(job: Job) -> CompileResult:
    language, budget = job.language, job.budget("L1")
    result = CompileResult(arch=job.arch if language.targets_gpu else None)
    with reporting_to(result, job, budget), building_for_target(job):
        _require_tools(job.languages_of())
        _compile(job, "compile", result, budget)
        if result.language:  # Which its text may not have shown.
            _require_tools([LANGUAGES[result.language]])
        small = max(case.nbytes for case in job.task_info.cases) <= MAX_BYTES_WITH_VALUES
        if result.deferred and small and budget.allowance:
            _compile(job, "compile with values", result, budget)
        if result.deferred and is_surveyed(job):
            result.survey = survey_sizes(job, None)
        if not (language.has_kernels or result.language):
            result.deferred = None
        if result.deferred and job.options.last_level == "L1":
            raise incomplete(f"its launches are reached only by running it:\n{result.deferred}")
    return result


def _require_tools(languages: list[Language]) -> None:
    toolchain.require(dict.fromkeys(tool for language in languages for tool in language.tools))


def _compile(job: Job, mode: Mode, result: CompileResult, budget: Budget) -> None:
    result.kernels = []
    try:
        with runner_for(job, "candidate", mode) as runner:
            result.deferred = runner.ask(Import(job.task.entry_point), Compiled, budget).deferred
            for case in job.task_info.cases if job.language.targets_gpu else []:
                if result.deferred or (result.kernels and _is_half_spent(job, budget)):
                    break
                reply = runner.ask(
                    Compile(job.task_info.init_arguments, case.arguments), Compiled, budget
                )
                result.kernels += reply.kernels
                result.language = reply.language
                result.autotuned |= reply.autotuned
                if result.kernels and not job.language.builds_each_shape:
                    break
                result.deferred = reply.deferred
                if not (job.language.has_kernels or reply.language):  # It has nothing to compile.
                    break
            if not result.deferred and is_surveyed(job):
                result.survey = survey_sizes(job, runner if mode == "compile" else None)
    except Halt as halt:
        if isinstance(halt, OutOfTime) and not budget.allowance:  # L2 goes on from the cache.
            result.autotuned = True
            result.deferred = f"its configurations were still compiling after {ALLOWANCE_S} s"
            return
        # Stand-ins have no addresses and no kernel fills them, so they can crash honest host code,
        # or keep it waiting for a value.
        blameless = ("crash", "memory") if mode == "compile" else ("crash", "memory", "timeout")
        if halt.failure.error_class == "timeout" and "timeout" not in blameless:
            advice = "its host code does not end, or it is too slow to compile (try smaller tiles)"
            raise rejection("timeout", f"{halt.failure.feedback}: {advice}") from None
        if halt.failure.error_class not in blameless:
            raise
        result.deferred = halt.failure.feedback


def _is_half_spent(job: Job, budget: Budget) -> bool:
    """If so, the other shapes compile when L2 reaches them.

    Before a GPU, which would wait for those builds, the allowance is worth using too.
    """
    paused_s = ALLOWANCE_S - budget.allowance
    if job.device == "cpu":
        return budget.left < budget.spent + 2 * paused_s
    return budget.left < budget.spent or budget.allowance < paused_s
