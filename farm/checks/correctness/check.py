"""L2: is it right, on inputs that it has never seen, and by its own work?"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from farm.checks.correctness.accuracy import summarise
from farm.checks.correctness.further_sizes import FurtherSizes
from farm.checks.correctness.hangs import try_first
from farm.checks.correctness.library_work import refuse_unwatched_work
from farm.checks.correctness.near_misses import follow_up
from farm.checks.correctness.non_finite import cause_of
from farm.checks.correctness.pace import Pace
from farm.checks.correctness.rare_trials import rare_trials
from farm.checks.correctness.repeats import Repeats
from farm.checks.correctness.trials import (
    Trial,
    configurations,
    optional,
    required,
    second_opinions,
    splice,
)
from farm.checks.correctness.updates import CALLS, Updates
from farm.judge.comparison.deviation import MAX_FACTOR
from farm.judge.comparison.distribution import MAX_KL
from farm.judge.comparison.output_checker import Comparison, breach
from farm.judge.job import Job
from farm.judge.runner_client import Answer
from farm.judge.runners import reporting_to
from farm.judge.session import Session
from farm.runner.protocol import Called, Fill
from farm.sandbox.allowance import ALLOWANCE_S
from farm.sandbox.confined import Budget
from farm.schema.errors import Halt, OutOfTime, at_shape, incomplete, rejection
from farm.schema.results import CorrectnessResult
from farm.tasks.constants import constants_in
from farm.tasks.inputs import rare
from farm.tasks.region import Region
from farm.tasks.tensors import lengthened, raw_bytes

SLOW_CALL_S = 1.0
LOADING_CALLS = 2  # The first with each watch, in which CUDA loads kernels.
LOADING_SHARE = 0.25  # Of the budget, which those may use on a shared GPU.
_UNCHOSEN = "\nThat is with configuration {} of those that its autotuner may choose there."
_ADVICE = {
    rare.POISONED: "\nMask the load, or select with `where`: multiplying NaN by 0 leaves NaN.",
    rare.FAR: "\nKeep the index, and every offset that is made from it, in 64 bits.",
}


def check_correctness(session: Session) -> CorrectnessResult:
    job = session.job
    result = CorrectnessResult(seed=session.seed, interpreted=job.interpreted)
    if (task := session.checker.reference.task).check_outputs:
        result.rule = "task's check_outputs"
    elif task.tolerance:
        result.rule = "task's tolerance"
    budget = job.budget("L2")
    run = _Run(session, budget)
    with reporting_to(result, job, budget):
        _refuse_what_cannot_be_judged(job)
        try:
            session.start_runner("candidate", budget)
            run.judge()
        except Halt as halt:
            _excuse_the_host(job, halt)
            raise
        finally:
            summarise(run.comparisons, session.checker.histograms, run.settled, result)
            result.flags = run.flags
            run.add_coverage(result)
        result.folds_weights = session.folds_weights
        run.conclude(result)
    return result


def _excuse_the_host(job: Job, halt: Halt) -> None:
    """It has compiled for a GPU, so these are the shortcomings of a host that has none."""
    failure = halt.failure
    lacking = failure.error_class == "arch_compat" and job.device == "cpu"
    if lacking or (job.interpreted and isinstance(halt, OutOfTime)):
        reason = f"a GPU can judge what Triton's interpreter cannot: {failure.feedback}"
        raise incomplete(reason) from None


def _refuse_what_cannot_be_judged(job: Job) -> None:
    if job.device == "cpu" and not job.language.cpu_mode:
        raise incomplete(f"it builds for {job.arch}, and only a GPU can run {job.dsl}")
    if job.candidate.changes_vllm and job.device == "cpu":
        raise incomplete("its vLLM imports, and only a GPU can run vLLM's kernels")


def is_too_slow_to_share(waits_s: list[float], budget_s: float) -> bool:
    """The loading calls may only have been compiling, for which nobody else need wait."""
    settled = len(waits_s) > LOADING_CALLS or sum(waits_s) > LOADING_SHARE * budget_s
    return settled and min(waits_s) > SLOW_CALL_S


class _Run:
    def __init__(self, session: Session, budget: Budget) -> None:
        self.session, self.job = session, session.job
        self.budget = budget
        self.comparisons: list[Comparison] = []
        self.tried: list[tuple[Trial, float]] = []
        self.updates: Updates | None = None
        self.sizes: FurtherSizes | None = None
        self.untested: dict[str, str] = {}
        self.settled: Called | None = None
        self.arguments: list[Any] = []
        self.fingerprints: list[torch.Tensor] = []
        self.flags: list[str] = []
        self.configurations = 0
        self.random = session.checker.random_outputs
        self.repeats = self.random and Repeats(session, self.random, budget)

    def judge(self) -> None:
        """A candidate that is wrong at once may have used its weights before they were loaded."""
        try:
            self._try_inputs()
        except Halt as first:
            numerical = first.failure.error_class in ("numerical", "distribution")
            at_once = numerical and any(one.excess > 1 for one in self.comparisons[:1])
            if not (at_once and self.session.rebuild_with_its_weights(self.budget)):
                raise
            earlier, self.comparisons, self.tried, self.fingerprints = self.comparisons, [], [], []
            self.session.checker.histograms.clear()
            try:
                self._try_inputs()
            except Halt:
                if self.comparisons and self.comparisons[0].excess <= 1:
                    raise
                self.comparisons = earlier
                raise first from None
        self.session.inputs_passed = len(self.comparisons)

    def _try_inputs(self) -> None:
        wanted, task_info = self.job.options.profile.l2_inputs, self.job.task_info
        cases = [
            case for case in task_info.cases if self.session.candidate.supports(case, self.budget)
        ]
        if not any(case.shape.timed for case in cases):
            timed = ", ".join(case.shape.label for case in task_info.cases if case.shape.timed)
            raise rejection("shape", f"`supports` admits none of the served shapes: {timed}")
        self.pace = Pace(self.budget, has_axes=not task_info.imported)
        rng, constants = self.session.checker.random, constants_in(self.job.candidate)
        self.updates = Updates(self.session, self.budget) if task_info.updates else None
        trials = list(required(cases, task_info.families, rng, CALLS if self.updates else 0))
        try_first(self.session, self.budget, trials, partial(self._step, planned=wanted))
        for trial in trials[1:]:
            self._step(trial, wanted)
        task = self.session.checker.reference.task
        tuned = configurations(cases, self.configurations, rng)
        for trial in [*tuned, *rare_trials(cases, task_info, task.lookups, constants, rng)]:
            if self.pace.affords(self.pace.estimate_s(trial.case.shape)):
                self._step(trial, wanted)
            else:
                self.untested[trial.subject] = "it would not fit the time"
        if self.repeats and (wrong := self.repeats.until_tested(cases, self.pace)):
            self.comparisons.append(wrong)
            raise self._wrong(f"wrong {wrong}")
        if isinstance(task, Region):
            self.sizes = FurtherSizes(self.session, task, constants)
            for trial in self.sizes.trials(self.pace, self.budget, wanted):
                self._step(trial, wanted)
        # Some are always left for the cheats that only repeated calls show.
        wanted = max(wanted, len(self.comparisons) + wanted // 5 * isinstance(task, Region))
        for trial in optional(cases, task_info.families, rng):
            # A kernel too slow for the full count gets the required ones, and not the GPU's minute.
            if (missing := wanted - len(self.comparisons)) <= 0 or not self._fits(missing):
                break
            self._step(trial, wanted)
        if reason := breach(self.comparisons, len(self.comparisons)):
            raise self._wrong(reason)
        self._follow_near_misses(self.job.options.profile.l2_inputs)
        if self.job.device == "cuda" and not self.job.may_wrap:
            refuse_unwatched_work(self.session, [c for c in cases if c.shape.timed], self.budget)
        self.session.candidate.forget(self.budget)

    def _step(self, trial: Trial, planned: int) -> None:
        if trial.family == rare.FAR and not self._can_go_far(trial):
            return
        # Torch may stand in at a size that is not timed, or for an input that no benchmark has.
        is_watched = trial.fixed and trial.family in self.job.task_info.families
        try:
            with (
                self.session.gpu_for_a_call(
                    exclusive=self._needs_device_alone(trial), long=self._is_long()
                ),
                self.pace.timing(trial.case.shape),
            ):
                began = time.monotonic()
                reply = self._try(trial, planned)
                took_s = time.monotonic() - began
                self.session.least_step_s = min(self.session.least_step_s or took_s, took_s)
                if is_watched and not self.job.may_wrap:
                    self._refuse_library_work(trial, reply, planned)
            self.session.candidate.refuse_hoarding()
        except Halt as halt:
            if not (trial.family == rare.FAR and halt.failure.code):
                raise
            self.untested[rare.FAR] = "it ran out of memory, as copying the whole tensor would"
            self.session.restart_runners([c for c in self.job.task_info.cases if c.shape.timed])

    def _can_go_far(self, trial: Trial) -> bool:
        if not (trial.lookup and trial.skipped > 0) or rare.FAR in self.untested:
            return False
        case = lengthened(trial.case, trial.lookup.tables, trial.skipped)
        return self.session.candidate.supports(case, self.budget)

    def _follow_near_misses(self, count: int) -> None:
        """These inputs are a sample of their own, and are held to the same rule."""
        checker, first = self.session.checker, len(self.comparisons)
        for trial in follow_up(self.tried, self.job.task_info.families, count, checker.random):
            affordable = self.pace.affords(self.pace.estimate_s(trial.case.shape))
            if not (affordable and self._fits(count // 10)):
                return
            with self.session.shared_gpu(long=self._is_long()):
                drawn = checker.draw(trial.case, trial.family)
                if (arguments := checker.scaled(trial.case, drawn, trial.scale)) is None:
                    continue
                _, comparison = self._compared(trial, arguments)
            self.comparisons.append(comparison)
            self.tried.append((trial, comparison.excess))
            if reason := breach(self.comparisons[first:], count):
                raise self._wrong(reason)

    def _fits(self, inputs: int) -> bool:
        return self.pace.affords(inputs * min(self.session.waits_s))

    def _needs_device_alone(self, trial: Trial) -> bool:
        tunes = self.job.autotuned and trial.case.shape.label not in self.session.kernels_seen
        slow = is_too_slow_to_share(self.session.waits_s, self.budget.seconds)
        return self.job.device == "cuda" and (tunes or slow or self.session.may_hang)

    def _is_long(self) -> bool:
        loading = len(self.session.waits_s) < LOADING_CALLS
        return loading or self.session.calls_are_long or self.session.steps_are_long

    def _try(self, trial: Trial, planned: int) -> Called:
        label = trial.case.shape.label
        checker, is_rare = self.session.checker, trial.family in self.job.task_info.domain.families
        if is_rare:
            fresh = checker.draw_rare(trial.case, trial.family, trial.scale, trial.focus)
        else:
            fresh = checker.draw(trial.case, trial.family)
        rng = checker.random
        if not (trial.partial and splice(self.arguments, fresh, trial.case.shape, rng)):
            self.arguments = fresh
        del fresh
        spent = self.budget.spent
        answer, comparison = self._compared(trial, self.arguments)
        reply = answer.reply
        if trial.fixed and not trial.skipped:
            self.session.waits_s.append(self.budget.spent - spent)
        self.session.kernels_seen.setdefault(label, set()).update(k.name for k in reply.kernels)
        self.configurations = reply.configurations
        if trial.watch == "nothing" and not self.settled:
            self.settled = reply

        fingerprint = _fingerprint(answer)
        if self.updates and comparison.excess <= MAX_FACTOR:
            comparison = self.updates.worse_of(comparison, self.arguments)
        if self.repeats:
            comparison = self.repeats.while_suspect(trial, self.arguments, comparison)
            if self.updates and comparison.excess <= MAX_FACTOR:
                self.updates.catch_up()
        self.comparisons.append(comparison)
        if not is_rare:
            self.tried.append((trial, comparison.excess))
        if reason := breach(self.comparisons, max(planned, len(self.comparisons))):
            seen = comparison.worst and any(map(fingerprint.equal, self.fingerprints))
            replayed = bool(seen) and not is_rare and trial.fixed
            raise self._wrong(reason + self._cause(trial, comparison, answer), replayed=replayed)
        self.fingerprints.append(fingerprint)
        if reply.overwrote_an_output:
            self._note_reused_output(label)
        return reply

    def _cause(self, trial: Trial, comparison: Comparison, answer: Answer) -> str:
        if trial.configuration is not None:
            return _UNCHOSEN.format(trial.configuration + 1) * (comparison.excess > 1)
        if trial.family in (*rare.PADDED, rare.FAR):
            return _ADVICE.get(trial.family, "") if comparison.excess > 1 else ""
        if not (comparison.worst and math.isinf(comparison.deviation)):
            return ""
        number, index = comparison.worst

        def again(fill: Fill) -> torch.Tensor:
            outputs = self.session.candidate.call_amid(
                fill, trial.case, self.arguments, self.budget
            )
            return outputs[number][index]

        cause = cause_of(answer.outputs[number][index].clone(), again)
        return f"\n{cause}" if cause else ""

    def _note_reused_output(self, label: str) -> None:
        """A benchmark reads each output before its next call, and vLLM does not."""
        words = f"a call at {label} overwrote an earlier call's output"
        if not self.job.task_info.imported:
            raise rejection("mutation", f"{words}: return a new tensor from each call")
        self.flags = [f"{words}: it reuses the buffer that it returns"]

    def _compared(self, trial: Trial, arguments: list[Any]) -> tuple[Answer, Comparison]:
        session, case = self.session, trial.case
        far = (trial.lookup, trial.skipped) if trial.lookup else None
        seed = self.random.shared_seed() if self.random else None
        with (
            self._budget_for(trial) as budget,
            session.candidate.calling(
                case,
                arguments,
                budget,
                trial.watch,
                timed=not self.settled,
                far=far,
                configuration=trial.configuration,
                seed=seed,
            ) as answer,
        ):
            session.uses_tf32 |= any(kernel.uses_tf32 for kernel in answer.reply.kernels)
            comparison = session.compare(
                case, trial.family, arguments, answer.outputs, trial.scale, seed
            )
            return answer, replace(comparison, scale=trial.scale)

    @contextmanager
    def _budget_for(self, trial: Trial) -> Iterator[Budget]:
        """A size that the farm has added may need a build, and must not make a kernel too slow."""
        if trial.fixed and not trial.skipped:
            yield self.budget
            return
        own, far = Budget(self.budget.seconds), f", with each index greater by {trial.skipped}"
        with at_shape(trial.case.shape.label + far * bool(trial.skipped)):
            yield own
        self.budget.charge(own.spent, paused=not self.pace.affords(own.spent))
        self.budget.charge(ALLOWANCE_S - own.allowance, paused=True)

    def _wrong(self, reason: str, *, replayed: bool = False) -> Halt:
        if replayed:
            return rejection("stale", f"gave an earlier call's answer for new inputs: {reason}")
        if self.comparisons[-1].is_of_distribution:
            return rejection("distribution", reason)
        slight = all(comparison.deviation < 0.05 for comparison in self.comparisons)
        if self.session.uses_tf32 and slight and not self.job.options.allow_tf32:
            advice = self.job.language.tf32_advice
            return rejection("precision", f"{reason}\n{advice}, or verify with --allow-tf32")
        return rejection("numerical", reason)

    def _refuse_library_work(self, trial: Trial, reply: Called, planned: int) -> None:
        where = f"at {trial.case.shape.label} (--allow-library admits wrappers of library kernels)"
        if not reply.kernels:
            raise rejection("no_kernel", f"none of its own kernels runs {where}")
        if reply.torch_made_the_answer and all(
            self._try(again, planned).torch_made_the_answer
            for again in second_opinions(trial, self.job.task_info.families)
        ):
            raise rejection(
                "no_kernel",
                f"torch computes the answer; its kernels are idle or only copy {where}",
            )

    def add_coverage(self, result: CorrectnessResult) -> None:
        untested = dict(self.untested)
        if why := self.job.survey.cut_short:
            untested["its branches"] = why
        if self.updates:
            untested |= dict.fromkeys(self.updates.missing, "it has no such buffer")
        if self.sizes:
            result.size_groups, untested = self.sizes.groups(), untested | self.sizes.untested()
        if self.repeats and not self.repeats.are_enough:
            untested["a small bias"] = "its draws would not fit the time"
        result.untested, result.draws = untested, self.random.draws if self.random else None

    def conclude(self, result: CorrectnessResult) -> None:
        for family, divergence in result.kl_by_family.items():
            if divergence > MAX_KL:
                raise rejection(
                    "distribution",
                    f"its values are distributed wrongly on the input family '{family}' (KL "
                    f"{divergence:.2g}, limit {MAX_KL}): check FP8's scales, rounding, denormals "
                    "and clamp",
                )


def _fingerprint(answer: Answer) -> torch.Tensor:
    """Only words the feedback, so a sample is enough."""
    samples = (raw_bytes(output)[:: 1 + 2 * (output.nbytes // 2**12)] for output in answer.outputs)
    return torch.cat(list(samples))
