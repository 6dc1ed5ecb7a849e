"""A deep check: compute-sanitizer's four tools, on the candidate's own kernels."""

import itertools
import re
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from farm.errors import ErrorClass, Halt
from farm.job import Job
from farm.levels.deep import Finding, reporting_findings, seated
from farm.levels.runners import cell_for
from farm.levels.tools import command_for, read_log
from farm.results import MAX_NAME, DeepResult
from farm.sandbox.confined import Budget, Confined
from farm.sandbox.under_tool import call_once
from farm.source import at_line
from farm.tasks.facts import OWN

PROGRAM = "compute-sanitizer"  # NVIDIA's wheel of it lacks the launcher, and cannot start a target.
TOOLS: dict[str, tuple[ErrorClass, list[str]]] = {
    "memcheck": ("memory", ["--padding=4096"]),
    "racecheck": ("race", ["--racecheck-num-workers=2"]),
    "synccheck": ("race", []),
    "initcheck": ("memory", ["--check-api-memory-access=no"]),
}
TOOLS_S = 25  # They run side by side.
ENOUGH_BYTES, MOST_BYTES = 2**25, 2**30
_PREFIX = "========="
_SYMBOL = re.compile(r"\w+")  # A function that is not inlined is named `$kernel$function`.
_PLACE = re.compile(r" in (\S+):(\d+)")


def check_with_sanitizers(job: Job) -> DeepResult:
    result = DeepResult()
    if not shutil.which(PROGRAM):
        result.warn(f"{PROGRAM} is not on the farm's PATH")
        return result
    with reporting_findings(result):
        inputs, kernels = _prepare(job, result)
        if kernels:
            with job.site.device(alone=False), ExitStack() as running:
                _run_tools(job, inputs, kernels, running, result)
    return result


def _prepare(job: Job, result: DeepResult) -> tuple[list[list[Any]], set[str]]:
    """Inputs at the smallest shapes, and the names of the kernels that they launch."""
    with seated(job) as (sitting, cases), job.site.device(alone=False):
        cases = sorted((c for c in cases if c.nbytes <= MOST_BYTES), key=lambda case: case.nbytes)
        before = itertools.accumulate((case.nbytes for case in cases), initial=0)
        cases = [case for case, total in zip(cases, before, strict=False) if total < ENOUGH_BYTES]
        inputs, budget = [sitting.examiner.draw(case, OWN) for case in cases], Budget(TOOLS_S)
        kernels = {
            kernel.name
            for case, arguments in zip(cases, inputs, strict=True)
            for kernel in sitting.candidate.call(case, arguments, budget).reply.kernels
            if _SYMBOL.fullmatch(kernel.name)
        }
    if not kernels:
        result.warn("it launches no kernel of its own" if cases else "its tensors are over 1 GiB")
    return inputs, kernels


def _run_tools(
    job: Job, inputs: list[list[Any]], kernels: set[str], running: ExitStack, result: DeepResult
) -> None:
    program, scratch = command_for(job, "candidate", call_once, inputs), job.workspace("candidate")
    logs = {tool: scratch.scratch / f"{tool}.log" for tool in TOOLS}
    cells = {}
    for tool, log in logs.items():
        cell = cell_for(job, "candidate", gpu=True, command=_options(tool, log, kernels) + program)
        # Or torch would hand out parts of large blocks, in which no access is out of bounds.
        cell = replace(cell, environment={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})
        cells[tool] = running.enter_context(Confined(job.site, cell))
    budget = Budget(TOOLS_S)
    for tool, process in cells.items():
        try:
            process.wait(budget)
            trouble = trouble_in(read_log(logs[tool]), process.output())
        except Halt as halt:
            trouble, budget = halt.failure.feedback, Budget(1)
        result.ran.append(tool)
        for report in reports_in(read_log(logs[tool]), kernels):
            if not report.startswith("Warning"):
                raise Finding(TOOLS[tool][0], f"{_source_line(job, report)}{tool}: {report}")
            result.warn(f"{tool}: {report}")
        if trouble:
            result.warn(f"{tool} did not finish: {trouble}")


def _options(tool: str, log: Path, kernels: set[str]) -> list[str]:
    # initcheck must see every kernel's writes, to know what is set.
    own = [f"--kernel-name=kns={name}" for name in kernels if tool != "initcheck"]
    return [
        PROGRAM, f"--tool={tool}", f"--log-file={log}", "--target-processes=application-only",
        "--launch-timeout=0", "--report-api-errors=no", "--show-backtrace=device", "--demangle=no",
        *own, *TOOLS[tool][1],
    ]  # fmt: skip


def reports_in(log: str, kernels: set[str]) -> list[str]:
    """Those that name one of the kernels. A report's first line is the least indented."""
    text = "\n".join(line.removeprefix(_PREFIX) for line in log.splitlines())
    reports = (re.sub(r"\n\s+", "\n", report.strip()) for report in re.split(r"\n (?=\S)", text))
    return [r for r in reports if any(word[:MAX_NAME] in kernels for word in _SYMBOL.findall(r))]


def trouble_in(log: str, output: str) -> str | None:
    whole = "SUMMARY" in log and not re.search(r"Error: |Target application returned", log)
    return None if whole else f"{log[-500:]}{output[-500:]}".replace(_PREFIX, "").strip()


def _source_line(job: Job, report: str) -> str:
    """Of the first place in the report that is in a file of the candidate's."""
    workspace = job.workspace("candidate")
    for name, number in _PLACE.findall(report):
        files = (f for root in (workspace.source, workspace.scratch) for f in root.rglob("*.*"))
        if file := next((f for f in files if f.name == PurePath(name).name), None):
            line = "".join(read_log(file).splitlines()[int(number) - 1 : int(number)])
            return f"{at_line(file.name, number, line)}\n"
    return ""
