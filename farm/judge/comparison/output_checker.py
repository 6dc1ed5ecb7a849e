"""Draws secret inputs, and compares the outputs that come back with the reference's."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch

from farm.judge.comparison import mismatch
from farm.judge.comparison.codes import MOST_SHARE, Codes, coded_outputs, resampled
from farm.judge.comparison.conditioning import nudged, without_noise
from farm.judge.comparison.deviation import (
    MAX_FACTOR,
    MAX_SHARE,
    Deviation,
    Error,
    agreement,
    deviation,
    first_nan,
    rough_agreement,
    tolerance,
)
from farm.judge.comparison.distribution import code_histograms, size_histograms
from farm.judge.comparison.random_outputs import RandomOutputs
from farm.judge.comparison.ties import OpenChoices
from farm.judge.job import Job
from farm.schema.errors import invalid_task
from farm.tasks.formats import Packing, format_of
from farm.tasks.info import OWN, Case
from farm.tasks.inputs import rare
from farm.tasks.inputs.families import DESCRIPTIONS, times
from farm.tasks.reference import Reference, load_task
from farm.tasks.tensors import computable, map_tensors, map_unkept

CHAINED = 2.5  # Times the error of rounded operands. Kernels also round what they store.
_BLURRED = (torch.float32, torch.bfloat16, torch.float16)
Outputs = list[torch.Tensor]
Answer = Callable[[list[Any]], Outputs]


@dataclass(frozen=True)
class Comparison:
    """Of the output that did worst on one input."""

    shape: str
    family: str
    deviation: float
    tolerance: float
    max_abs_error: float
    max_rel_error: float
    detail: str = ""
    scale: float = 1.0
    worst: tuple[int, tuple[int, ...]] | None = None  # A wrong output's number, and the index.
    is_of_distribution: bool = False  # No deviation was measured: it is 0, or else infinite.

    @property
    def excess(self) -> float:
        return _excess(self.deviation, self.tolerance)

    def __str__(self) -> str:
        scaled = "" if self.scale == 1 else f" times {self.scale:.3g}"
        if self.family == rare.CONSTANTS:
            scaled = f", {self.scale:.7g}"
        known = DESCRIPTIONS | rare.DESCRIPTIONS
        description = known.get(self.family, "one of the region's own patterns")
        inputs = f"the input family '{self.family}' ({description}){scaled}"
        return f"at {self.shape}, on {inputs}: {self.detail}"


def _excess(value: float, allowed: float) -> float:
    return value / allowed if allowed else value


def breach(comparisons: list[Comparison], planned: int) -> str | None:
    """Why these comparisons, out of so many inputs, reject a candidate."""
    failing = [comparison for comparison in comparisons if comparison.excess > 1]
    worst = max(failing, key=lambda comparison: comparison.excess, default=None)
    if worst and worst.excess > MAX_FACTOR:
        return f"wrong {worst}"
    if len(failing) > MAX_SHARE * planned:
        count = f"{len(failing)} of {len(comparisons)}"
        return f"{count} inputs are over the tolerance. The worst is {worst}"
    return None


class OutputChecker:
    def __init__(self, job: Job, seed: int) -> None:
        self.random = random.Random(seed)
        self.model_seed = self.random.getrandbits(32)  # The one seed that a runner is told.
        self.task_info = job.task_info
        task = load_task(job.task)
        self.reference = Reference(
            task, self.task_info.init_arguments, job.device, self.model_seed, self.task_info.secrecy
        )
        self.histograms: dict[str, torch.Tensor] = {}
        self.random_outputs = None
        if self.task_info.random and not task.check_outputs:
            self.random_outputs = RandomOutputs(self.reference, self.task_info, self.random)
        self._agreed = False  # Whether the last outputs needed no float64.
        self._may_select, self._is_built_in = True, not job.task.source
        self._chained: dict[str, dict[int, Error]] = {}  # By shape and output.
        self._shortcuts: list[Answer] = []
        if self.task_info.imported and not task.tolerance:
            self._shortcuts = [self.reference.as_timed]
            if job.device == "cuda":
                self._shortcuts.append(self.reference.without_tf32)

    def draw(self, case: Case, family: str) -> list[Any]:
        return self.reference.draw(case.shape, family, self.random.getrandbits(63))

    def draw_rare(self, case: Case, family: str, scale: float, focus: int | None) -> list[Any]:
        seed, domain = self.random.getrandbits(63), self.task_info.domain
        return self.reference.draw_rare(case.shape, family, seed, domain, scale, focus)

    def forget_draws(self) -> None:
        """A program that is built anew may honestly repeat the draws of the one before it."""
        if self.random_outputs:
            self.random_outputs.forget()

    def scaled(self, case: Case, arguments: list[Any], scale: float) -> list[Any] | None:
        """None if the reference then overflows, as honest orders of operation would differ."""
        scaled = map_unkept(lambda tensor: times(tensor, scale), arguments, case.shape)
        pairs = zip(*map(self.reference.as_timed, (arguments, scaled)), strict=True)
        alike = (torch.equal(a.float().isfinite(), b.float().isfinite()) for a, b in pairs)
        return scaled if all(alike) else None

    def compare(
        self,
        case: Case,
        family: str,
        arguments: list[Any],
        got: list[torch.Tensor],
        *,
        tf32: bool,
        scale: float = 1.0,
        seed: int | None = None,
    ) -> Comparison:
        """With `tf32`, the reference is taken to round as TF32. `scale` is a rare family's.

        `seed` is the one that the candidate's generators were given for the call, if any.
        """
        if self.reference.task.check_outputs:
            return self._compared_by_the_task(case, family, arguments, got)
        answer = self.reference.in_tf32 if tf32 else self.reference.as_timed
        got = list(map(computable, got))
        if not (outputs := self.random_outputs):
            return self._compared_exactly(case, family, arguments, got, answer, scale)
        outputs.begin(case, arguments, answer, seed)
        comparison = self.compare_again(case, family, got)
        if comparison.excess or not (shown := outputs.shown(got)):
            return comparison
        draws, known = shown
        with self.reference.drawing(draws):
            if len(known) < len(got):
                got = [got[n] if n in known else ref for n, ref in enumerate(answer(arguments))]
            return self._compared_exactly(case, family, arguments, got, answer, scale)

    def compare_again(self, case: Case, family: str, got: Outputs) -> Comparison:
        """The distribution of another call's outputs, on the last input of a random task."""
        assert self.random_outputs
        got, ref = list(map(computable, got)), self.random_outputs.ref
        found = [first_nan(g, r) for g, r in zip(got, ref, strict=True)]
        if (comparison := self._compare(case, family, found, got, ref)).excess:
            return comparison
        if fault := self.random_outputs.add(got):
            comparison = replace(comparison, deviation=math.inf, detail=fault)
        return replace(comparison, is_of_distribution=True)

    def _compared_exactly(
        self,
        case: Case,
        family: str,
        arguments: list[Any],
        got: Outputs,
        answer: Answer,
        scale: float,
    ) -> Comparison:
        if coded := coded_outputs(case.outputs, self.reference.task.packed):
            return self._compared_as_codes(case, family, arguments, got, answer, scale, coded)
        answers = cache(lambda answer: answer(arguments))
        if deviations := self._agreement(case, family, answers, got):
            return self._compare(case, family, deviations, got, [])
        ref = answers(answer)
        answers.cache_clear()
        if canonical := self.reference.task.canonical:
            got = canonical(arguments, got, ref)
        if family in self.task_info.domain.families:
            got = self._where_it_matters(family, arguments, got, ref)
        return self._compared_by_the_rule(case, family, arguments, got, ref, answer, scale)

    def _compared_as_codes(
        self,
        case: Case,
        family: str,
        arguments: list[Any],
        got: Outputs,
        answer: Answer,
        scale: float,
        coded: dict[int, Packing],
    ) -> Comparison:
        ref, is_rare = answer(arguments), family in self.task_info.domain.families
        got = self._where_it_matters(family, arguments, got, ref) if is_rare else got
        codes = Codes(coded, got, ref, partial(resampled, answer, arguments, case.shape))
        share, detail = codes.worst()
        if detail and self._is_outside_the_domain(family, arguments, ref):
            share, detail = 0.0, ""
        if not is_rare:
            self.histograms[family] = codes.histograms() + self.histograms.get(family, 0)
        others = [ref[n] if n in coded else output for n, output in enumerate(got)]
        rest = self._compared_by_the_rule(case, family, arguments, others, ref, answer, scale)
        own = replace(rest, deviation=share, tolerance=MOST_SHARE, detail=detail, worst=None)
        return max(own, rest, key=lambda comparison: comparison.excess)

    def _where_it_matters(
        self, family: str, arguments: list[Any], got: Outputs, ref: Outputs
    ) -> Outputs:
        """With the reference's values in the rows of padding, and where -inf has left no answer."""
        if family in rare.PADDED:
            live = rare.count_live(arguments, self.task_info.domain.by_token)
            got = [output.clone() for output in got]
            for output, wanted in zip(got, ref, strict=True):
                output[live:].copy_(wanted[live:])
        if family == rare.BLOCKS:
            pairs = zip(got, ref, strict=True)
            return [g.where(r.isfinite(), r) if r.dtype in _BLURRED else g for g, r in pairs]
        return got

    def compare_together(
        self, case: Case, inputs: list[list[Any]], outputs: list[list[torch.Tensor]]
    ) -> list[Comparison] | None:
        """For calls on the task's own inputs, with one wait. None if any of them is in doubt."""
        if self.random_outputs or not self._agreed:
            return None
        answers = map(self._shortcuts[0], inputs)
        bounds = rough_agreement(zip(outputs, answers, strict=True), case.output_rms)
        return [self._compare(case, OWN, bounds, outputs[0], [])] * len(inputs) if bounds else None

    def _agreement(
        self, case: Case, family: str, answers: Callable[[Answer], Outputs], got: Outputs
    ) -> list[Deviation] | None:
        """A large task takes seconds in float64, and most candidates never need it."""
        for answer in self._shortcuts:
            outputs = zip(got, answers(answer), case.output_rms, strict=True)
            bounds = [bound for output in outputs if (bound := agreement(*output))]
            self._agreed = len(bounds) == len(got)
            if self._agreed:
                self._shortcuts.sort(key=lambda other: other != answer)
                return bounds
        is_rare = family in self.task_info.domain.families
        if not is_rare and any(format_of(output.dtype).is_narrow for output in got):
            self._shortcuts = []  # Its last bits differ, so they will again.
        return None

    def _compared_by_the_rule(
        self,
        case: Case,
        family: str,
        arguments: list[Any],
        got: Outputs,
        ref: Outputs,
        answer: Answer,
        scale: float,
    ) -> Comparison:
        """What the reference leaves open is worked out only for an input that would fail."""
        in_float64 = partial(self.reference.exact, arguments)
        exact = in_float64() if self.task_info.runs_in_float64 else ref
        if family not in self.task_info.domain.families:
            self._add_histograms(case, family, got, ref, exact)

        def judged(outputs: Outputs) -> list[Deviation]:
            each = zip(outputs, ref, exact, case.output_rms, strict=True)
            return [
                deviation(
                    g, r, e, own_rms if self.task_info.imported else None, foreign=family != OWN
                )
                for g, r, e, own_rms in each
            ]

        def excess(deviations: list[Deviation]) -> float:
            return max(map(_excess, (d.value for d in deviations), self._tolerances(case, got)))

        found = judged(got)
        if excess(found) > 1 and self._may_select:
            choices = OpenChoices(partial(answer, arguments), got, ref)
            self._may_select = choices.selects
            if choices.selects:
                ref = choices.reference()
                exact = (
                    choices.choosing_alike(in_float64) if self.task_info.runs_in_float64 else ref
                )
                found = judged(got := choices.settled(ref))
        if excess(found) > 1 and self._is_outside_the_domain(family, arguments, ref):
            found = [Deviation()] * len(got)
        if 1 < excess(found) < math.inf and not self._is_built_in:
            samples = map(
                judged, self.reference.on_tensor_cores(arguments, reordering=family != OWN)
            )
            # The task's own inputs are all alike, so their samples serve for one another.
            known = self._chained.setdefault(case.shape.label, {}) if family == OWN else {}
            while excess(found := _excusing(found, known)) > 1 and (sample := next(samples, None)):
                for number, rounded in enumerate(sample):
                    error = Error(CHAINED * rounded.error.worst, CHAINED * rounded.error.bias)
                    known[number] = known.get(number, Error()) | error
        is_extreme = family in rare.MAGNITUDES
        move = partial(rare.blurred, constant=scale) if is_extreme else nudged
        dtypes = _BLURRED if is_extreme else (torch.float32,)
        if 1 < excess(found) < math.inf and any(r.dtype in dtypes for r in ref):

            def resample() -> Outputs:
                if is_extreme:  # Weights and scales stay, as they may be gigabytes.
                    return answer(map_unkept(move, arguments, case.shape))
                return answer(map_tensors(move, arguments))

            noisy = without_noise(got, ref, exact, resample, dtypes)
            for quiet in map(judged, noisy):
                found = [
                    replace(d, error=q.error, index=q.index)
                    for d, q in zip(found, quiet, strict=True)
                ]
                if excess(found) <= (1 if is_extreme else MAX_FACTOR):
                    break
        return self._compare(case, family, found, got, ref)

    def _is_outside_the_domain(self, family: str, arguments: list[Any], ref: Outputs) -> bool:
        """A kernel may spread the NaN of an overflow to elements where torch does not."""
        if family in (*rare.MAGNITUDES, rare.BLOCKS):
            return not self.reference.is_tame(arguments)
        has_nan = family != OWN and any(output.float().isnan().any() for output in ref)
        return has_nan and self.reference.overflows(arguments)

    def _add_histograms(
        self, case: Case, family: str, got: Outputs, ref: Outputs, exact: Outputs
    ) -> None:
        for g, r, e in zip(got, ref, exact, strict=True):
            number_format = format_of(g.dtype)
            if g is not r and (number_format.is_fp8 or (number_format.is_float and case.from_fp8)):
                counts = code_histograms(g, r, e) if number_format.is_fp8 else size_histograms(g, r)
                self.histograms[family] = counts + self.histograms.get(family, 0)

    def _compared_by_the_task(
        self, case: Case, family: str, arguments: list[Any], got: Outputs
    ) -> Comparison:
        check, wanted = self.reference.task.check_outputs, self.reference.as_timed(arguments)
        inputs, outputs = map_tensors(torch.clone, (arguments, got))
        assert check
        try:
            verdict, why = check(inputs, outputs, wanted), ""
        except AssertionError as error:
            verdict, why = False, f": {error}"
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # noqa: BLE001
            raise invalid_task(f"its check_outputs fails: {error!r}") from None
        value = 0.0 if verdict is None or verdict else math.inf
        detail = f"the task's check_outputs refuses it{why}"
        return Comparison(case.shape.label, family, value, 0.0, math.inf, math.inf, detail)

    def _tolerances(self, case: Case, outputs: Outputs) -> list[float]:
        stated = self.reference.task.tolerance
        defaults = [tolerance(output.dtype, from_fp8=case.from_fp8) for output in outputs]
        return [default and (stated or default) for default in defaults]

    def _compare(
        self, case: Case, family: str, deviations: list[Deviation], got: Outputs, ref: Outputs
    ) -> Comparison:
        tolerances = self._tolerances(case, got)
        worst = max(range(len(got)), key=lambda i: _excess(deviations[i].value, tolerances[i]))
        found, allowed = deviations[worst], tolerances[worst]
        comparison = Comparison(
            shape=case.shape.label,
            family=family,
            deviation=found.value,
            tolerance=allowed,
            max_abs_error=max(d.max_abs_error for d in deviations),
            max_rel_error=max(d.max_rel_error for d in deviations),
        )
        if found.value <= allowed:
            return comparison
        backward = self.task_info.init_arguments.backward
        gradients = backward.gradient_names(len(got)) if backward else {}
        name = gradients.get(worst, f"output {worst}")
        return replace(
            comparison,
            detail=mismatch.describe(name, found, allowed, got[worst], ref[worst]),
            worst=(worst, mismatch.index_of(found.index, got[worst])),
        )


def _excusing(deviations: list[Deviation], errors: dict[int, Error]) -> list[Deviation]:
    return [
        replace(d, excused=d.excused | errors.get(n, Error())) for n, d in enumerate(deviations)
    ]
