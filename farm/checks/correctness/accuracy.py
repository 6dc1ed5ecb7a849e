"""From L2's marks to its figures."""

import math
import statistics

import torch

from farm.judge.comparison.distribution import kl_divergence
from farm.judge.comparison.output_checker import Mark
from farm.runner.protocol import Called
from farm.schema.results import CorrectnessResult, Coverage, InputResult

MAX_FAILING_KEPT = 20


def summarise(
    marks: list[Mark],
    histograms: dict[str, torch.Tensor],
    settled: Called | None,
    result: CorrectnessResult,
) -> None:
    """`settled` is a call that nothing watched, after any tuning."""
    if not marks:
        return
    worst = max(marks, key=lambda mark: mark.excess)
    result.inputs, result.tolerance = len(marks), worst.tolerance
    result.max_deviation = _finite(max(mark.deviation for mark in marks))
    result.mean_deviation = _finite(statistics.fmean(mark.deviation for mark in marks))
    result.max_abs_error = _finite(max(mark.max_abs_error for mark in marks))
    result.max_rel_error = _finite(max(mark.max_rel_error for mark in marks))
    result.shapes = list(dict.fromkeys(mark.shape for mark in marks))
    result.deviation_by_family = {
        mark.family: _finite(mark.deviation) for mark in sorted(marks, key=lambda m: m.deviation)
    }
    result.failing = [
        InputResult(shape=mark.shape, family=mark.family, deviation=_finite(mark.deviation))
        for mark in marks
        if mark.excess > 1
    ][:MAX_FAILING_KEPT]
    divergences = {family: kl_divergence(counts) for family, counts in histograms.items()}
    result.kl_by_family = {family: kl for family, kl in divergences.items() if kl is not None}
    if settled and settled.kernels:
        _add_kernels(settled, result)


def _add_kernels(call: Called, result: CorrectnessResult) -> None:
    result.language = call.language
    times = call.activity.by_kernel_us if call.activity else {}
    result.kernel = max(call.kernels, key=lambda kernel: times.get(kernel.name, 0))
    own = times.keys() & {kernel.name for kernel in call.kernels}
    if all_us := sum(times.values()):
        own_us = sum(times[name] for name in own)
        result.own_kernel_share = own_us / all_us
        result.coverage = Coverage(
            own_kernels=len(own), all_kernels=len(times), own_us=own_us, all_us=all_us
        )


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
