"""Draws secret inputs, and marks the outputs that come back."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from farm.job import Job
from farm.levels.conditioning import nudged, without_noise
from farm.levels.deviation import (
    MAX_FACTOR,
    MAX_SHARE,
    Deviation,
    agreement,
    deviation,
    rough_agreement,
    tolerance,
)
from farm.levels.distribution import code_histograms, size_histograms
from farm.tasks.facts import OWN, Case
from farm.tasks.families import times
from farm.tasks.reference import Reference, load_task
from farm.tasks.tensors import map_tensors, map_unkept


@dataclass(frozen=True)
class Mark:
    """Of the output that did worst on one input."""

    shape: str
    family: str
    deviation: float
    tolerance: float
    max_abs_error: float
    max_rel_error: float
    detail: str = ""
    scale: float = 1.0

    @property
    def excess(self) -> float:
        return _excess(self.deviation, self.tolerance)

    def __str__(self) -> str:
        scaled = "" if self.scale == 1 else f" times {self.scale:.3g}"
        return f"at {self.shape}, on the input family '{self.family}'{scaled}: {self.detail}"


def _excess(value: float, allowed: float) -> float:
    return value / allowed if allowed else value


def breach(marks: list[Mark], planned: int) -> str | None:
    """Why these marks, out of so many inputs, reject a candidate."""
    failing = [mark for mark in marks if mark.excess > 1]
    worst = max(failing, key=lambda mark: mark.excess, default=None)
    if worst and worst.excess > MAX_FACTOR:
        return f"wrong {worst}"
    if len(failing) > MAX_SHARE * planned:
        return f"{len(failing)} of {len(marks)} inputs are over the tolerance. The worst is {worst}"
    return None


class Examiner:
    def __init__(self, job: Job, seed: int) -> None:
        self.random = random.Random(seed)
        self.model_seed = self.random.getrandbits(32)  # The one seed that a runner is told.
        self.facts = job.facts
        task = load_task(job.task)
        self.reference = Reference(task, job.facts.init_arguments, job.device, self.model_seed)
        self.histograms: dict[str, torch.Tensor] = {}
        self._agreed = False  # Whether the last outputs needed no float64.
        self._shortcuts = [self.reference.as_timed]
        if job.device == "cuda":
            self._shortcuts.append(self.reference.without_tf32)

    def draw(self, case: Case, family: str) -> list[Any]:
        return self.reference.draw(case.shape, family, self.random.getrandbits(63))

    def scaled(self, case: Case, arguments: list[Any], scale: float) -> list[Any] | None:
        """None if the reference then overflows, as honest orders of operation would differ."""
        scaled = map_unkept(lambda tensor: times(tensor, scale), arguments, case.shape)
        pairs = zip(*map(self.reference.as_timed, (arguments, scaled)), strict=True)
        alike = (torch.equal(a.float().isfinite(), b.float().isfinite()) for a, b in pairs)
        return scaled if all(alike) else None

    def mark(
        self, case: Case, family: str, arguments: list[Any], got: list[torch.Tensor], *, tf32: bool
    ) -> Mark:
        """With `tf32`, the reference's own rounding is taken to be TF32's."""
        deviations = self._agreement(case, arguments, got) if self.facts.imported else None
        ref: list[torch.Tensor] = []
        if deviations is None:
            answer = self.reference.in_tf32 if tf32 else self.reference.as_timed
            ref = answer(arguments)
            got = self.reference.canonical(arguments, got, ref)
            deviations = self._deviations(case, family, arguments, got, ref, answer)
        return _mark(case, family, deviations, got, ref)

    def mark_together(
        self, case: Case, inputs: list[list[Any]], outputs: list[list[torch.Tensor]]
    ) -> list[Mark] | None:
        """For calls on the task's own inputs, with one wait. None if any of them is in doubt."""
        if not self._agreed:
            return None
        answers = map(self._shortcuts[0], inputs)
        bounds = rough_agreement(zip(outputs, answers, strict=True), case.output_rms)
        return [_mark(case, OWN, bounds, outputs[0], [])] * len(inputs) if bounds else None

    def _agreement(
        self, case: Case, arguments: list[Any], got: list[torch.Tensor]
    ) -> list[Deviation] | None:
        """A large task takes seconds in float64, and most candidates never need it."""
        for answer in self._shortcuts:
            outputs = zip(got, answer(arguments), case.output_rms, strict=True)
            bounds = [bound for output in outputs if (bound := agreement(*output))]
            self._agreed = len(bounds) == len(got)
            if self._agreed:
                self._shortcuts.sort(key=lambda other: other != answer)
                return bounds
        return None

    def _deviations(
        self,
        case: Case,
        family: str,
        arguments: list[Any],
        got: list[torch.Tensor],
        ref: list[torch.Tensor],
        answer: Callable[[list[Any]], list[torch.Tensor]],
    ) -> list[Deviation]:
        exact = self.reference.exact(arguments) if self.facts.runs_in_float64 else ref
        for g, r, e in zip(got, ref, exact, strict=True):
            if g.is_floating_point() and (g.itemsize == 1 or case.from_fp8):
                counts = code_histograms(g, r, e) if g.itemsize == 1 else size_histograms(g, r)
                self.histograms[family] = counts + self.histograms.get(family, 0)

        def judged(outputs: list[torch.Tensor]) -> list[Deviation]:
            return [
                deviation(g, r, e, own_rms if self.facts.imported else None, foreign=family != OWN)
                for g, r, e, own_rms in zip(outputs, ref, exact, case.output_rms, strict=True)
            ]

        def resample() -> list[torch.Tensor]:
            return answer(map_tensors(nudged, arguments))

        def over(factor: float, deviations: list[Deviation]) -> bool:
            pairs = zip(got, deviations, strict=True)
            return any(factor * tolerance(g.dtype) < d.value < math.inf for g, d in pairs)

        found = judged(got)
        if not over(1, found) or all(r.dtype != torch.float32 for r in ref):
            return found
        for forgiven in map(judged, without_noise(got, ref, exact, resample)):
            if not over(MAX_FACTOR, forgiven):
                break
        return [
            replace(quiet, max_abs_error=plain.max_abs_error, max_rel_error=plain.max_rel_error)
            for quiet, plain in zip(forgiven, found, strict=True)
        ]


def _mark(
    case: Case,
    family: str,
    deviations: list[Deviation],
    got: list[torch.Tensor],
    ref: list[torch.Tensor],
) -> Mark:
    tolerances = [tolerance(output.dtype, from_fp8=case.from_fp8) for output in got]
    worst = max(range(len(got)), key=lambda i: _excess(deviations[i].value, tolerances[i]))
    found, allowed = deviations[worst], tolerances[worst]
    failed = found.value > allowed
    return Mark(
        shape=case.shape.label,
        family=family,
        deviation=found.value,
        tolerance=allowed,
        max_abs_error=max(d.max_abs_error for d in deviations),
        max_rel_error=max(d.max_rel_error for d in deviations),
        detail=_detail(worst, found, allowed, got[worst], ref[worst]) if failed else "",
    )


def _detail(
    number: int, found: Deviation, allowed: float, got: torch.Tensor, ref: torch.Tensor
) -> str:
    index = tuple(map(int, np.unravel_index(found.index, tuple(got.shape))))
    text = (
        f"output {number}{list(index)} is {got[index].item():.7g}, wanted {ref[index].item():.7g}"
    )
    if math.isinf(found.value):
        return text
    kind = "the whole output is scaled wrongly, by" if found.is_bias else "deviation"
    return f"{text} ({kind} {found.value:.2g}; tolerance {allowed:g})"
