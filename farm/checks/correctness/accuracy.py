"""From L2's marks to its figures."""

import math
import statistics

import torch

from farm.judge.comparison.distribution import kl_divergence
from farm.judge.comparison.output_checker import Comparison
from farm.runner.protocol import Called
from farm.schema.results import CorrectnessResult, Coverage, InputResult

MAX_FAILING_KEPT = 20


def summarise(
    comparisons: list[Comparison],
    histograms: dict[str, torch.Tensor],
    settled: Called | None,
    result: CorrectnessResult,
) -> None:
    """`settled` is a call that nothing watched, after any tuning."""
    if not comparisons:
        return
    worst = max(comparisons, key=lambda comparison: comparison.excess)
    result.inputs, result.tolerance = len(comparisons), worst.tolerance
    if measured := [comparison for comparison in comparisons if not comparison.is_of_distribution]:
        result.max_deviation = _finite(max(one.deviation for one in measured))
        result.mean_deviation = _finite(statistics.fmean(one.deviation for one in measured))
        result.max_abs_error = _finite(max(one.max_abs_error for one in measured))
        result.max_rel_error = _finite(max(one.max_rel_error for one in measured))
    result.shapes = list(dict.fromkeys(comparison.shape for comparison in comparisons))
    result.deviation_by_family = {
        **dict.fromkeys(one.family for one in comparisons if one.is_of_distribution),
        **{m.family: _finite(m.deviation) for m in sorted(measured, key=lambda m: m.deviation)},
    }
    result.failing = [
        InputResult(
            shape=comparison.shape,
            family=comparison.family,
            deviation=_finite(comparison.deviation),
        )
        for comparison in comparisons
        if comparison.excess > 1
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
