"""The FP8 check. One FP8 step hides faults from the deviation rule that a histogram shows."""

import torch
from scipy import stats
from torch import Tensor

from farm.judge.comparison.deviation import SHORT_ROW

MAX_KL = 0.01
MIN_VALUES = 65_536
_NEGATIVE_ZERO = 0x80
_BINS = 256
_OCTAVES, _BINS_AN_OCTAVE = 8, 4


def code_histograms(got: Tensor, ref: Tensor, exact: Tensor) -> Tensor:
    """Counts of each code, for the reference and then the candidate."""
    # On a tie either neighbour is right, and inputs with few distinct values tie in bulk.
    got_error, ref_error = ((t.double() - exact).abs() for t in (got, ref))
    tied = (got_error - ref_error).abs() <= 1e-6 * exact.abs()
    ref_codes = ref.view(torch.uint8)
    got_codes = torch.where(tied, ref_codes, got.view(torch.uint8))
    merged = (codes.masked_fill(codes == _NEGATIVE_ZERO, 0) for codes in (ref_codes, got_codes))
    return torch.stack([codes.flatten().bincount(minlength=_BINS) for codes in merged]).cpu()


def size_histograms(got: Tensor, ref: Tensor) -> Tensor:
    """For wider values that were computed from FP8: by sign, and by size against their row."""
    axis = -1 if ref.dim() and ref.shape[-1] >= SHORT_ROW else None
    row_rms = ref.double().square().mean(axis, keepdim=True).sqrt()
    return torch.stack([_by_size(values.double() / row_rms) for values in (ref, got)]).cpu()


def _by_size(ratios: Tensor) -> Tensor:
    """Each is shared between its two bins, so that rounding moves little. Zero is the middle."""
    ratios = ratios.flatten().nan_to_num(0)  # As in a row of zeros.
    octaves = ratios.abs().log2().clamp(-_OCTAVES, _OCTAVES) + _OCTAVES
    places = _BINS // 2 + ratios.sign() * octaves * _BINS_AN_OCTAVE
    below, above = places.floor().long(), places.frac()
    return below.bincount(1 - above, _BINS) + (below + 1).bincount(above, _BINS)


def kl_divergence(histograms: Tensor) -> float | None:
    """KL(ref || got), if there are enough values for it to mean anything."""
    ref, got = histograms.numpy()
    return float(stats.entropy(ref + 0.5, got + 0.5)) if round(ref.sum()) >= MIN_VALUES else None
