"""Confidence intervals for speedups."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from farm.schema.results import Interval

BLOCKS = 8
CONFIDENCE, CONFIRMING_CONFIDENCE = 0.95, 0.99
TIGHT = 1.01
HOPELESS = 0.5  # A speedup that no luck of a process explains, so that more timing is wasted.
Pairs = Sequence[tuple[Sequence[float], Sequence[float]]]  # A rival's times and the candidate's.


def speedup_over_rounds(rounds: Sequence[Pairs], noise_floor: float) -> Interval:
    """Processes differ by a margin that no number of calls averages out, so each round counts once.

    A single round cannot show that margin, which is then taken to be the noise floor.
    """
    speedups = [paired_speedup(pairs) for pairs in rounds]
    if len(speedups) > 1:
        return repeated_speedup([speedup.value for speedup in speedups], CONFIDENCE)
    [only] = speedups
    factor = math.exp(math.hypot(math.log(only.upper / only.value), math.log1p(noise_floor)))
    return Interval(value=only.value, lower=only.value / factor, upper=only.value * factor)


def paired_speedup(pairs: Pairs) -> Interval:
    """The geometric mean, over shapes, of a rival's time over the candidate's in one round.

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


def is_settled(speedup: Interval) -> bool:
    """A quick rival is noisy between a far slower kernel's calls, and may never get tight."""
    return speedup.upper < max(TIGHT * speedup.value, HOPELESS)


def is_regression(speedup: Interval, noise_floor: float) -> bool:
    return speedup.upper < 1 and speedup.value < 1 - noise_floor
