"""Confidence intervals for speedups."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from farm.results import Interval

BLOCKS = 8
CONFIDENCE, CONFIRMING_CONFIDENCE = 0.95, 0.99


def paired_speedup(pairs: Sequence[tuple[Sequence[float], Sequence[float]]]) -> Interval:
    """The geometric mean, over shapes, of a rival's time over the candidate's.

    Neighbouring calls share clocks and neighbours, so the unit is the median of a block of them.
    """
    ratios = np.array([_log_medians(rival) - _log_medians(own) for rival, own in pairs]).mean(0)
    return _interval(ratios.mean(), stats.sem(ratios), BLOCKS - 1, CONFIDENCE)


def repeated_speedup(speedups: Sequence[float], confidence: float) -> Interval:
    """From measurements that share no process."""
    ratios = np.log(speedups)
    return _interval(ratios.mean(), stats.sem(ratios), len(ratios) - 1, confidence)


def engine_speedup(
    own: Sequence[Sequence[float]], rival: Sequence[Sequence[float]], confidence: float = CONFIDENCE
) -> Interval:
    """From each engine's throughputs.

    Identical engines differ by a margin that no number of runs averages out, so each counts once.
    """
    a, b = (np.array([np.log(runs).mean() for runs in side]) for side in (own, rival))
    freedom = len(a) + len(b) - 2
    variance = (a.var() * len(a) + b.var() * len(b)) / freedom
    error = math.sqrt(variance * (1 / len(a) + 1 / len(b)))
    return _interval(a.mean() - b.mean(), error, freedom, confidence)


def _log_medians(times: Sequence[float]) -> np.ndarray:
    return np.log([np.median(block) for block in np.array_split(times, BLOCKS)])


def _interval(log_ratio: float, error: float, freedom: int, confidence: float) -> Interval:
    margin = stats.t.ppf((1 + confidence) / 2, freedom) * error
    value, lower, upper = np.exp([log_ratio, log_ratio - margin, log_ratio + margin])
    return Interval(value=value, lower=lower, upper=upper, confidence=confidence)


def is_regression(speedup: Interval, noise_floor: float) -> bool:
    return speedup.upper < 1 and speedup.value < 1 - noise_floor
