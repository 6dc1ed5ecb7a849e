"""Is it equal to the reference over the reals, in bounds, complete and free of races?

The candidate's runner records plans. The prover reads them in a runner of its own, which the
candidate cannot reach. No finding here rejects.
"""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from farm.judge.job import Job
from farm.judge.runners import runner_for, spec_in, started
from farm.languages import TORCH
from farm.plans.plan import Plan, TokenRange, Unplannable
from farm.runner.proof_protocol import Prove, Recorded, RecordPlan, Subject
from farm.runner.protocol import Compiled, Import
from farm.sandbox.confined import Budget
from farm.schema.errors import Halt, OutOfTime, incomplete, shorten
from farm.schema.proofs import PROPERTIES, Finding, ProofResult, Status
from farm.schema.results import ir_digest
from farm.sources.source import Source
from farm.tasks.info import Case

THOROUGH_S = 5  # With less, only the timed shapes are tried.
MEMORY_GIB = 2
MAX_PLANS = 64  # At one shape.
MAX_RANGES = 24  # Of token counts.
MOST_TOKENS = 2**20
SERVED_TOKENS = 2**16  # A fault past this many only ends the range that is covered.
_SINGLE_COUNTS = 3
_WORST_FIRST: tuple[Status, ...] = ("differs", "unknown", "sampled", "proved")
_ALWAYS = (
    "real arithmetic, with no rounding",
    "literals within 2^-22 of each other are equal",
    "host code does on a GPU what it did on tensors with no values",
)


def check_proof(job: Job) -> ProofResult:
    budget = Budget(job.options.proof_s)
    prover, findings, stopped = _Prover(job, budget), dict[str, Finding](), None
    try:
        with ExitStack() as runners:
            prover.start(runners)
            for label, finding in prover.findings():
                findings[label] = finding
                if finding.status == "differs":
                    break
    except OutOfTime:
        stopped = f"it ran out of its {budget.seconds:g} s"
    except Halt as halt:
        stopped = halt.failure.feedback
    result = _summary(findings, prover.needed)
    result.reason = result.reason or stopped
    result.seconds, result.kernels = budget.spent, prover.kernels
    return result


def _summary(findings: dict[str, Finding], needed: set[str]) -> ProofResult:
    """A proof needs every timed shape. Any other only adds to what it covers, or refutes it."""
    counted = [findings.get(label, Finding()) for label in needed]
    counted += [one for one in findings.values() if one.status == "differs"]
    result = ProofResult(
        status=min((one.status for one in counted), key=_WORST_FIRST.index, default="unknown"),
        covers=[label for label, one in findings.items() if one.status == "proved"],
        witnesses=[witness for one in findings.values() for witness in one.witnesses],
    )
    for name in PROPERTIES:
        known = [getattr(one, name) for one in counted]
        setattr(result, name, False if False in known else all(known or [None]) or None)
    if unproved := [label for label, one in findings.items() if one.reasons]:
        label = min(unproved, key=lambda label: findings[label].status != result.status)
        result.reason = shorten(f"at {label}: {findings[label].reasons[0]}")
    if result.status != "unknown":
        particular = (words for one in findings.values() for words in one.assumes)
        result.assumes = list(dict.fromkeys([*_ALWAYS, *particular]))
    return result


class _Prover:
    def __init__(self, job: Job, budget: Budget) -> None:
        self._job, self._budget, self._seed = job, budget, secrets.randbits(32)
        self._timed = [case for case in job.task_info.cases if case.shape.timed]
        self.needed = {case.shape.label for case in self._timed}  # Less any that it declines.
        self.kernels: set[str] = set()

    def start(self, runners: ExitStack) -> None:
        job = self._job
        self._candidate = runners.enter_context(runner_for(job, "candidate", "record"))
        imported = self._candidate.ask(Import(job.task.entry_point), Compiled, self._budget)
        if imported.deferred:
            raise incomplete(f"importing it needs a GPU:\n{imported.deferred}")
        workspace = job.device_context.workspace(job.id, "prover", Source(text=""))
        limits = job.limits.model_copy(update={"memory_gib": MEMORY_GIB})
        spec = spec_in(workspace, job, "candidate", limits, gpu=False)
        self._prover = runners.enter_context(started(job, spec, "cpu", [TORCH], None))

    def findings(self) -> Iterator[tuple[str, Finding]]:
        """At the timed shapes. If they are proved, at every token count and the other shapes."""
        statuses = set()
        for label, finding in self._at_each(self._timed):
            statuses.add(finding.status)
            yield label, finding
        if statuses == {"proved"} and self._budget.seconds >= THOROUGH_S:
            if by_token := _token_axes(self._timed):
                yield from self._over_tokens(self._timed[0], TokenRange(1, MOST_TOKENS, by_token))
            yield from self._at_each([c for c in self._job.task_info.cases if not c.shape.timed])

    def _at_each(self, cases: list[Case]) -> Iterator[tuple[str, Finding]]:
        for case in cases:
            if finding := self._at(case):
                yield case.shape.label, finding
            else:
                self.needed.discard(case.shape.label)

    def _over_tokens(self, case: Case, wanted: TokenRange) -> Iterator[tuple[str, Finding]]:
        """Host code may change its plan at some counts, so this goes range by range."""
        sizes = " ".join(f"{axis}={n}" for axis, n in case.shape.sizes.items() if axis != "tokens")
        proved = finding = None
        for tries in range(1, MAX_RANGES + 1):
            finding = self._at(case, wanted)
            if finding and finding.status == "proved":
                proved, wanted = finding, replace(wanted, least=finding.most_tokens + 1)
            elif wanted.most > SERVED_TOKENS:
                wanted = replace(wanted, most=SERVED_TOKENS)
            else:
                break
            # Compiled host code takes the count as a number, so that each has a plan of its own.
            if wanted.least > wanted.most or wanted.least - 1 == tries == _SINGLE_COUNTS:
                break
        if proved:
            yield f"tokens=1..{proved.most_tokens} {sizes}", proved
        if finding and finding is not proved and wanted.least <= wanted.most:
            yield f"tokens={wanted.least}..{finding.most_tokens or ''} {sizes}", finding

    def _at(self, case: Case, tokens: TokenRange | None = None) -> Finding | None:
        """None if the candidate does not support the shape."""
        subject = Subject(self._job.task_info.init_arguments, self._seed, case, tokens)
        try:
            plans = self._plans(subject)
        except Unplannable as error:
            return Finding(reasons=[shorten(f"its host code has no plan: {error}")])
        if not plans:
            return None
        self.kernels.update(ir_digest(kernel) for plan in plans for kernel in plan.kernels)
        request = Prove(self._job.task, subject, plans, 0.9 * self._budget.left)
        return self._prover.ask(request, Finding, self._budget)

    def _plans(self, subject: Subject) -> list[Plan]:
        """One for each combination of its autotuners' choices."""
        plans: list[Plan] = []
        choices: list[int] = []
        for _ in range(MAX_PLANS):
            reply = self._candidate.ask(RecordPlan(subject, choices), Recorded, self._budget)
            if reply.deferred:
                raise Unplannable(reply.deferred)
            if reply.plan and reply.plan not in plans:
                plans.append(reply.plan)
            choices = (choices + [0] * len(reply.options))[: len(reply.options)]
            while choices and choices[-1] + 1 >= reply.options[len(choices) - 1]:
                choices.pop()
            if not choices:
                return plans
            choices[-1] += 1
        raise Unplannable(f"its autotuners have over {MAX_PLANS} combinations of configurations")


def _token_axes(timed: list[Case]) -> tuple[bool, ...] | None:
    """Which inputs have a row for each token, if the timed shapes differ in nothing else."""

    def form(case: Case) -> tuple[tuple[object, ...], ...]:
        tokens = (case.shape.sizes["tokens"],)
        return tuple(
            (spec.shape[:1] == tokens or spec.shape[:1], spec.shape[1:], spec.stride)
            for spec in case.inputs
        )

    forms = [form(case) for case in timed if case.shape.sizes.get("tokens", 0) > 1]
    if len(forms) < 2 or len(set(forms)) > 1:
        return None
    return tuple(rows is True for rows, *_ in forms[0])
