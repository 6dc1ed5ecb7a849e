"""A deep check: compute-sanitizer's four tools and Triton's ConSan, on the candidate's kernels."""

import itertools
import re
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from farm.checks.deep import consan
from farm.checks.deep.consan import ConSan
from farm.checks.deep.findings import Finding, new_session, reporting_findings
from farm.judge.job import Job
from farm.judge.runners import spec_for
from farm.judge.tools import command_for, read_log
from farm.languages import Rebuild
from farm.languages.gluon import GLUON
from farm.languages.helion import HELION
from farm.languages.triton import TRITON
from farm.runner.under_tool import call_once
from farm.sandbox.confined import Budget, Confined
from farm.schema.errors import ErrorClass, Halt
from farm.schema.results import MAX_NAME, DeepResult, Kernel
from farm.sources.source import at_line
from farm.tasks.info import OWN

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
    result, has_tools = DeepResult(), bool(shutil.which(PROGRAM))
    if not has_tools:
        result.warn(f"{PROGRAM} is not on the farm's PATH")
    if not (has_tools or job.language in (TRITON, GLUON, HELION)):
        return result
    with reporting_findings(result), ExitStack() as running:
        inputs, kernels = _prepare(job, result)
        if kernels:
            running.enter_context(job.device_context.device(alone=False, long=True))
            program = command_for(job, "candidate", call_once, inputs)
            tritons = any(k.own_pipeline for k in kernels) and ConSan(job, program, running)
            if has_tools:
                _judge(job, program, kernels, result)
            if tritons:
                _judge_by_consan(job, tritons, result)
    return result


def _prepare(job: Job, result: DeepResult) -> tuple[list[list[Any]], list[Kernel]]:
    """Inputs at the smallest shapes, and the kernels that they launch."""
    with new_session(job) as (session, cases), session.shared_gpu():
        cases = sorted((c for c in cases if c.nbytes <= MOST_BYTES), key=lambda case: case.nbytes)
        before = itertools.accumulate((case.nbytes for case in cases), initial=0)
        cases = [case for case, total in zip(cases, before, strict=False) if total < ENOUGH_BYTES]
        inputs, budget = [session.checker.draw(case, OWN) for case in cases], Budget(TOOLS_S)
        kernels = [
            kernel
            for case, arguments in zip(cases, inputs, strict=True)
            for kernel in session.candidate.call(case, arguments, budget).reply.kernels
            if _SYMBOL.fullmatch(kernel.name)
        ]
    if not kernels:
        result.warn("it launches no kernel of its own" if cases else "its tensors are over 1 GiB")
    return inputs, kernels


def _judge_by_consan(job: Job, run: ConSan, result: DeepResult) -> None:
    report, trouble = run.finish()
    result.ran.append(consan.NAME)
    if report:
        raise Finding("race", f"{_source_line(job, report)}{consan.NAME}: {report}")
    if trouble:
        result.warn(f"{consan.NAME} did not finish: {trouble}")


def _judge(job: Job, program: list[str], launched: list[Kernel], result: DeepResult) -> None:
    kernels = {kernel.name for kernel in launched}
    with ExitStack() as running:
        tools = [_Tool(name, job, program, kernels, running) for name in TOOLS]
        budget = Budget(TOOLS_S)
        for tool in tools:
            tool.finish(budget)
            result.ran.append(tool.name)
            if tool.name == "racecheck":
                # It loses the order where one thread arrives at an mbarrier for its whole group.
                pipelines = {kernel.name for kernel in launched if kernel.own_pipeline}
                if unsure := [report for report in tool.errors if _names(report, pipelines)]:
                    result.warn(f"racecheck, in a kernel that ConSan judges: {unsure[0]}")
                tool.errors = [report for report in tool.errors if report not in unsure]
            if tool.name == "racecheck" and tool.errors:
                # ptxas widens a load over its neighbours, whose writes then look like a race.
                plain = _Tool(tool.name, job, program, kernels, running, "unoptimised")
                plain.finish(Budget(TOOLS_S))
                if not (plain.errors or plain.trouble):
                    result.warn(
                        f"racecheck, only on bytes that ptxas adds to a load: {tool.errors[0]}"
                    )
                    continue
                tool.errors = plain.errors or tool.errors
            if tool.name == "initcheck":
                unsure = reports_of(tool.errors, _makers_of_descriptors(job))
                tool.errors = [report for report in tool.errors if report not in unsure]
                if unsure:
                    result.warn(f"initcheck, in a kernel that writes TMA descriptors: {unsure[0]}")
            if tool.errors:
                text = f"{_source_line(job, tool.errors[0])}{tool.name}: {tool.errors[0]}"
                raise Finding(TOOLS[tool.name][0], text)
            for report in tool.warnings:
                result.warn(f"{tool.name}: {report}")
            if tool.trouble:
                result.warn(f"{tool.name} did not finish: {tool.trouble}")


class _Tool:
    """One run of one tool, which begins at once."""

    def __init__(
        self,
        name: str,
        job: Job,
        program: list[str],
        kernels: set[str],
        running: ExitStack,
        *rebuild: Rebuild,
    ) -> None:
        self.name, self._kernels = name, kernels
        self._log = job.workspace("candidate").scratch / ".".join([name, *rebuild, "log"])
        command = [*_options(name, self._log, kernels), *program, *rebuild]
        spec = spec_for(job, "candidate", gpu=True, command=command)
        # Or torch would hand out parts of large blocks, in which no access is out of bounds.
        spec = replace(spec, environment={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})
        self._process = running.enter_context(Confined(job.device_context, spec))

    def finish(self, budget: Budget) -> None:
        try:
            self._process.wait(budget)
            self.trouble = trouble_in(read_log(self._log), self._process.output())
        except Halt as halt:
            late = halt.failure.error_class == "timeout"
            self.trouble = f"it ran past {TOOLS_S} s" if late else halt.failure.feedback
        budget.seconds = max(budget.seconds, budget.spent + 1)  # For the next to be collected.
        reports = reports_in(read_log(self._log), self._kernels)
        self.warnings = [report for report in reports if report.startswith("Warning")]
        self.errors = [report for report in reports if not report.startswith("Warning")]


def _options(tool: str, log: Path, kernels: set[str]) -> list[str]:
    own = [f"--kernel-name={'kne' if len(name) < MAX_NAME else 'kns'}={name}" for name in kernels]
    return [
        PROGRAM, f"--tool={tool}", f"--log-file={log}", "--target-processes=application-only",
        "--launch-timeout=0", "--report-api-errors=no", "--show-backtrace=device", "--demangle=no",
        *own * (tool != "initcheck"),  # It must see every kernel's writes, to know what is set.
        *TOOLS[tool][1],
    ]  # fmt: skip


def _makers_of_descriptors(job: Job) -> set[str]:
    """An extension's kernels that write TMA descriptors, which initcheck does not see written.

    Triton's need no excuse, as the memory that it takes for them is known, and is zeroed.
    """
    kept = job.workspace("candidate").scratch.glob("extensions/*/*/kept/*.ptx")
    return {name for path in kept for name in descriptor_makers_in(read_log(path))}


def descriptor_makers_in(ptx: str) -> set[str]:
    entries = (entry.partition("(") for entry in ptx.split(".entry ")[1:])
    return {name[:MAX_NAME] for name, _, body in entries if "tensormap.cp_fenceproxy" in body}


def reports_in(log: str, kernels: set[str]) -> list[str]:
    """Those of the kernels. A report's first line is the least indented."""
    text = "\n".join(line.removeprefix(_PREFIX) for line in log.splitlines())
    reports = [re.sub(r"\n\s+", "\n", report.strip()) for report in re.split(r"\n (?=\S)", text)]
    return reports_of(reports, kernels)


def reports_of(reports: list[str], kernels: set[str]) -> list[str]:
    # racecheck sees no other kernel, and may name only a function that was inlined into one.
    return [report for report in reports if "Race reported" in report or _names(report, kernels)]


def _names(report: str, kernels: set[str]) -> bool:
    return any(word[:MAX_NAME] in kernels for word in _SYMBOL.findall(report))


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
