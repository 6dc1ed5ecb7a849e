"""The FP8 check. One FP8 step hides faults from the deviation rule that a histogram shows."""

import torch
from scipy import stats
from torch import Tensor

MAX_KL = 0.01
MIN_VALUES = 65_536
_NEGATIVE_ZERO = 0x80


def code_histograms(got: Tensor, ref: Tensor, exact: Tensor) -> Tensor:
    """Counts of each code, for the reference and then the candidate."""
    # On a tie either neighbour is right, and inputs with few distinct values tie in bulk.
    got_error, ref_error = ((t.double() - exact).abs() for t in (got, ref))
    tied = (got_error - ref_error).abs() <= 1e-6 * exact.abs()
    ref_codes = ref.view(torch.uint8)
    got_codes = torch.where(tied, ref_codes, got.view(torch.uint8))
    merged = (codes.masked_fill(codes == _NEGATIVE_ZERO, 0) for codes in (ref_codes, got_codes))
    return torch.stack([codes.flatten().bincount(minlength=256) for codes in merged]).cpu()


def kl_divergence(histograms: Tensor) -> float | None:
    """KL(ref || got), if there are enough values for it to mean anything."""
    ref, got = histograms.numpy()
    return float(stats.entropy(ref + 0.5, got + 0.5)) if ref.sum() >= MIN_VALUES else None
