"""L0 and L1 for one device, on its node's cores. Each thread drives one runner."""

from farm.job import Job
from farm.levels.l0_parse import parse
from farm.levels.l1_compile import compile_candidate
from farm.results import CompileResult, LevelResult


class CompilePool:
    def parse(self, job: Job) -> LevelResult:
        return parse(job)

    def compile(self, job: Job) -> CompileResult:
        return compile_candidate(job)
