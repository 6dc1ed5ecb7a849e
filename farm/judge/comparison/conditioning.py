"""Rounding noise that a task amplifies, as a softmax does that of large scores.

Such noise falls on a few elements, so one run of the reference is too small a sample of it.
"""

from collections.abc import Callable, Collection, Iterator

import torch
from torch import Tensor

from farm.tasks.wide import wide

SAMPLES = (8, 24)  # At first, and then for an input that would reject a candidate by itself.


def nudged(x: Tensor) -> Tensor:
    """Float32 values move a step up or down. Round ones stay: they may be labels or exact ties."""
    if x.dtype != torch.float32:
        return x
    towards = torch.full_like(x, torch.inf).copysign_(torch.randn_like(x))
    return x.nextafter(towards).where((x * 1024).frac_().abs_() > 0, x)


def without_noise(
    got: list[Tensor],
    ref: list[Tensor],
    exact: list[Tensor],
    resample: Callable[[], list[Tensor]],
    dtypes: Collection[torch.dtype] = (torch.float32,),
) -> Iterator[list[Tensor]]:
    """Moves each element of those types towards `exact`, by twice the most that `ref`'s moves.

    Each next answer rests on more samples.
    """
    noise = {i: torch.zeros_like(r) for i, r in enumerate(ref) if r.dtype in dtypes}
    for count in SAMPLES:
        for _ in range(count):
            other = resample()
            for i, most in noise.items():
                most.clamp_(min=(other[i] - ref[i]).abs_().nan_to_num_(0, 0))
        quiet = list(got)
        for i, most in noise.items():
            error = (wide(got[i]) - exact[i].to(wide(most).dtype)).nan_to_num_(0, 0, 0)
            quiet[i] = got[i] - error.clamp_(-2 * wide(most), 2 * wide(most))
        yield quiet
