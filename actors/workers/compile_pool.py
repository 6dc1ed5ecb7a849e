"""L0, L1 and the static check for one device, on its node's cores. A thread drives a runner."""

from farm.checks.compile import compile_candidate
from farm.checks.deep.static import check_statically
from farm.checks.parse import parse
from farm.judge.job import Job
from farm.schema.results import CompileResult, DeepResult, LevelResult


class CompilePool:
    def parse(self, job: Job) -> LevelResult:
        return parse(job)

    def compile(self, job: Job) -> CompileResult:
        return compile_candidate(job)

    def check_statically(self, job: Job) -> DeepResult:
        return check_statically(job)
