"""A device's checks that need no GPU, on its node's cores. A thread drives a runner."""

from farm.checks.registry import CHECKS
from farm.judge.job import Job
from farm.schema.results import LevelResult


class CompilePool:
    def run(self, name: str, job: Job) -> LevelResult:
        return CHECKS[name].run(job)
