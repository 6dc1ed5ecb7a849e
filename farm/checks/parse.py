"""L0: does it parse, import, and offer its entry point?"""

from farm.checks.targets import building_for_target
from farm.host import toolchain
from farm.judge.job import Job
from farm.judge.runners import reporting_to, runner_for
from farm.runner.protocol import Compiled, Import
from farm.schema.results import LevelResult


def parse(job: Job) -> LevelResult:
    result, budget = LevelResult(failure=job.text_fault), job.budget("L0")
    if not job.text_fault:
        with reporting_to(result, job, budget), building_for_target(job):
            for language in job.languages_of():
                if language.imports_need_tools:
                    toolchain.require(language.tools)
            with runner_for(job, "candidate", "parse") as runner:
                runner.ask(Import(job.task.entry_point), Compiled, budget)
    return result
