"""A sequential test that a candidate's random outputs are distributed as the reference's are.

Each call's outputs are set among independent samples of the reference's. For an honest candidate
all are exchangeable, so a bet that its statistic will be the greatest is fair, whatever the
distribution and however the elements depend on one another. By Ville's inequality, fair bets
multiply their stake by 1 / alpha with a probability of at most alpha, however long they go on.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy import special
from torch import Tensor

FALSE_REJECTIONS = 1e-6  # For each process of a candidate's.
CONTROLS = 15  # Samples of the reference, for each call of the candidate.
LEAST_BIAS = 2**-10  # The share of draws by which honest kernels may differ.
_RATES = 2.0 ** np.arange(-6, 2)  # Of the bets, for effects of so many standard deviations a call.
_RESERVE_CALLS = 256  # Over which half of the stake that is held back is spent.
_OUTLIER, _PACE = 2.6, 1.1  # Log gains, of one call and each next, that make an input suspect.

_LASTING = "is biased alike in call after call: do the draws repeat, or are some elements wrong?"
_REPEATS = "repeats within a call: give each element a random offset of its own"
_FOLLOWS = "repeats from the call before: advance the seed, or its offset, in each call"
_INDEPENDENT = "varies more freely from element to element than the reference's"
# For each statistic, what it means if the candidate's is too great, and too small.
_FINDINGS = [
    ("is too high", "is too low"),
    ("is too large in magnitude", "is too small in magnitude"),
    ("is spread too widely", "is spread too narrowly"),
    ("takes its likeliest values too often", "takes its likeliest values too seldom"),
    ("has too many of the highest values", "has too few of the highest values"),
    ("has too many of the lowest values", "has too few of the lowest values"),
    ("has values that the reference seldom or never gives", "has too few rare values"),
    *[(_LASTING, "avoids the values of its earlier calls")] * 3,
    *[(_REPEATS, _INDEPENDENT)] * 2,
    *[(_FOLLOWS, _INDEPENDENT)] * 2,
    ("does not use the same draws as an earlier output",) * 2,
]


@dataclass(frozen=True)
class Samples:
    """Of one output, or of something read from it. The first row is the candidate's."""

    name: str
    values: Tensor
    least_bias: float
    slack: Tensor | float = 0.0  # How far rounding may move each element.
    systematic: float = 0.0  # The share of the slack by which it may move them all one way.


class Evidence:
    def __init__(self, most_series: int) -> None:
        bets = most_series * len(_FINDINGS) * 2 * len(_RATES)
        self._limit = math.log(bets / FALSE_REJECTIONS)
        self._calls = self._calls_on_the_input = 0
        self._wealth: dict[str, np.ndarray] = {}  # In logs, by statistic, direction and rate.
        self._on_the_input: dict[str, np.ndarray] = {}
        self._history: dict[tuple[str, str], tuple[Tensor, Tensor]] = {}

    def begin_an_input(self) -> None:
        self._on_the_input, self._calls_on_the_input = {}, 0

    @property
    def suspects_the_input(self) -> bool:
        """One call can never reject, so a fault on one kind of input needs more calls on that."""
        best = max((gains.max() for gains in self._on_the_input.values()), default=0.0)
        return best > _OUTLIER + _PACE * (self._calls_on_the_input - 1)

    def add(self, shape: str, series: list[Samples]) -> str | None:
        """Adds a call, and says what is wrong if that is now beyond doubt."""
        # A part of the stake is kept for each later call, as a fault may begin at any.
        later = _RESERVE_CALLS + self._calls
        stake = math.log(0.5 * (not self._calls) + 0.5 * _RESERVE_CALLS / later / (later + 1))
        self._calls += 1
        self._calls_on_the_input += 1
        tables = torch.stack(list(self._statistics(shape, series))).double().cpu().numpy()
        for samples, table in zip(series, tables, strict=True):
            name, size = samples.name, samples.values.shape[1]
            gains = _log_gains(table[:, :-1], table[:, -1], size)
            self._on_the_input[name] = gains + self._on_the_input.get(name, 0)
            wealth = self._wealth[name] = gains + np.logaddexp(
                self._wealth.get(name, -np.inf), stake
            )
            if wealth.max() > self._limit:
                statistic, direction, _ = np.unravel_index(wealth.argmax(), wealth.shape)
                return (
                    f"{name} {_FINDINGS[statistic][direction]} (after {self._calls} calls; an "
                    f"honest kernel fails this test with a probability under {FALSE_REJECTIONS:g})"
                )
        return None

    def _statistics(self, shape: str, series: list[Samples]) -> Iterator[Tensor]:
        """For each series, a row for each statistic: its value for each sample, and its margin."""
        earlier: dict[int, Tensor] = {}  # By their numbers of elements.
        for samples in series:
            features, doubt = _features(samples)
            size, key = features.shape[-1], (shape, samples.name)
            spectra = torch.fft.rfft(features[:2], max(2, size))
            bias, last = self._history.get(key) or (0 * features[:3, 0], 0 * spectra[:, :1])
            lean = features[:3, 0] - features[:3, 1:].mean(1)
            self._history[key] = bias + lean, spectra[:, :1].conj().clone()
            weights = torch.nn.functional.normalize(bias**3, p=1)  # Cubes favour a few elements.
            partner = earlier.setdefault(size, features[1])
            statistics = [
                features.mean(-1),
                (features[:3] * weights[:, None]).sum(-1),
                torch.fft.irfft(spectra * spectra.conj())[..., 1:].amax(-1) / size,
                torch.fft.irfft(spectra * last).amax(-1) / size,
                (features[1] * partner).mean(-1)[None],
            ]
            shifted = samples.systematic * doubt.mean()
            margins = [
                shifted.expand(6),
                samples.systematic * doubt.ceil().mean()[None],
                (weights.abs() * doubt).sum(-1),
                shifted.expand(5),
            ]
            margin = torch.cat(margins)[:, None] + samples.least_bias
            yield torch.cat([torch.cat(statistics), margin], 1)


def _features(samples: Samples) -> tuple[Tensor, Tensor]:
    """How each sample's elements lie among the others', and how much rounding leaves in doubt."""
    values, slack, others = samples.values, samples.slack, len(samples.values) - 1
    greater = (values[:, None] > values + 2 * slack).view(torch.uint8)
    below, above = (greater.sum(axis, dtype=torch.uint8).float() for axis in (1, 0))
    rank, alike = (below - above) / others, 1 - (below + above) / others
    outward = rank * values.sum(0).sign().nan_to_num_()
    extremes = (count == others for count in (below, above, below + above))
    gaps = (values[1:] - values[0]).abs_()
    doubt = ((gaps > slack) & (gaps <= 3 * slack)).float().mean(0)
    return torch.stack([rank, outward, rank.abs(), alike, *extremes]), doubt


def _log_gains(statistics: np.ndarray, margins: np.ndarray, size: int) -> np.ndarray:
    """Each bet spreads its stake over the samples, in proportion to exp(rate * statistic).

    The least spread is that of one odd element, or each tie would ruin a bet on rare events.
    """
    spread = statistics.std(1, keepdims=True).clip(min=CONTROLS**-0.5 / size)
    scores = (statistics / spread)[:, None, None] * np.array([1, -1])[:, None, None]
    scores[..., 0] -= (margins[:, None] / spread)[..., None]
    shares = special.log_softmax(scores * _RATES[:, None], axis=-1)
    return shares[..., 0] + math.log(statistics.shape[1])
