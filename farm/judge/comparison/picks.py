"""A sampler's picks. A vocabulary's order says nothing of which are likely, and their scores do."""

from collections.abc import Iterator

import torch
from torch import Tensor

from farm.judge.comparison.evidence import CONTROLS, LEAST_BIAS, Samples


class Scores:
    """The logits or probabilities of one input, and the row of them that each tested pick has."""

    def __init__(self, scores: Tensor, rows: Tensor, *, selects: bool) -> None:
        self._scores, self._rows = scores, rows
        self._first_equal = _first_equal(scores) if selects else None

    def series(self, name: str, picks: Tensor) -> Iterator[Samples]:
        yield Samples(f"the likelihood of {name}", self._of(picks), LEAST_BIAS)
        if self._first_equal is not None:  # Which of equal scores a top-k keeps is left open.
            picks = self._look_up(self._first_equal, picks, picks)
        yield Samples(name, picks.float(), LEAST_BIAS)

    def _of(self, picks: Tensor) -> Tensor:
        return self._look_up(self._scores, picks, -torch.inf).nan_to_num_()

    def _look_up(self, table: Tensor, picks: Tensor, outside: Tensor | float) -> Tensor:
        inside = picks.clamp(0, table.shape[1] - 1)
        return table[self._rows, inside].where(inside == picks, outside)


class Categorical(Scores):
    """With the weights that `multinomial` was given, so the reference need not run again.

    Where a cut passes between equal scores, a kernel may keep any of them or all. Those are then
    left out on both sides, and a pick among them is drawn anew.
    """

    def __init__(self, scores: Tensor, weights: Tensor, rows: Tensor) -> None:
        super().__init__(scores, rows, selects=False)
        allowed = weights > 0
        least = scores.where(allowed, torch.inf).amin(1, keepdim=True)
        at_the_cut = scores == least
        is_open = (at_the_cut & ~allowed).any(1, keepdim=True)
        settled = weights.masked_fill(at_the_cut & is_open, 0)
        settled = settled.where(settled.any(1, keepdim=True), weights)
        self._sums = settled[rows].cumsum(1, dtype=torch.float64)
        self._least, self._is_open = least[rows, 0].nan_to_num(), is_open[rows, 0]

    def beside_controls(self, picks: Tensor) -> Tensor:
        totals = self._sums[:, -1:]
        points = torch.rand(len(totals), 1 + CONTROLS, dtype=totals.dtype, device=totals.device)
        pooled = torch.searchsorted(self._sums, points * totals, right=True).T
        pooled[0] = pooled[0].where(self._is_open & (self._of(picks) == self._least), picks)
        return pooled

    def series(self, name: str, picks: Tensor) -> Iterator[Samples]:
        excluded = (self._of(picks) < self._least).float()
        words = f"the share of {name} that the reference would never pick"
        yield Samples(words, excluded, LEAST_BIAS)
        yield from super().series(name, picks)


def _first_equal(scores: Tensor) -> Tensor:
    """For each score, the index of the first in its row that is equal to it."""
    ordered, order = scores.sort(stable=True)
    places = torch.searchsorted(ordered, scores.contiguous())
    return order.gather(-1, places.clamp_(max=scores.shape[-1] - 1))
