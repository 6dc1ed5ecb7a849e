"""Triton's concurrency sanitizer, ConSan, for the kernels whose pipelines the other tools miss.

It tracks which warp partition may touch each buffer, by mbarriers and asynchronous copies.
"""

import re
from contextlib import ExitStack
from dataclasses import replace

from farm.judge.job import Job
from farm.judge.runners import spec_for
from farm.sandbox.confined import Budget, Confined
from farm.schema.errors import Halt, shorten

NAME = "consan"
LIMIT_S = 60  # It builds each kernel again, and far more slowly.
# It turns on the candidate's own assertions too, which are not its findings.
_REPORT = re.compile(
    r"(?:(\S+:\d+): )?.*Assertion `((?:Buffer being|Accessing buffer|Barrier |Deadlock).*)` failed"
)


class ConSan:
    """One run, which begins at once."""

    def __init__(self, job: Job, program: list[str], running: ExitStack) -> None:
        spec = spec_for(job, "candidate", gpu=True, command=program)
        environment = {"TRITON_INSTRUMENTATION_MODE": NAME, "CUDA_LAUNCH_BLOCKING": "1"}
        spec = replace(spec, environment=environment)
        self._process = running.enter_context(Confined(job.device_context, spec))

    def finish(self) -> tuple[str | None, str | None]:
        """Its report, and why it did not finish."""
        try:
            self._process.wait(Budget(LIMIT_S))
        except Halt as halt:
            return report_in(self._process.output()), halt.failure.feedback
        output = self._process.output()
        return report_in(output), shorten(output[-500:]) if "Traceback" in output else None


def report_in(output: str) -> str | None:
    found = _REPORT.search(output)
    return found and " in ".join(filter(None, [found[2], found[1]]))
