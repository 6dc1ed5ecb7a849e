"""A summary of a real tensor, and new tensors that are drawn like it.

Real activations have a few channels and tokens that are far larger than the rest. So the summary
keeps how the channels' means, the channels' spreads and the rows' sizes are each distributed.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

QUANTILES = (0, 0.001, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 0.999, 1)
_MOST_ROWS = 2048


def summary_of(tensor: torch.Tensor) -> dict[str, Any]:
    """The keywords of `drawn_like`."""
    if not tensor.is_floating_point():
        return {"bounds": [int(tensor.min()), int(tensor.max())]}
    rows = tensor.reshape(-1, tensor.shape[-1] if tensor.dim() else 1)
    rows = rows[:: math.ceil(len(rows) / _MOST_ROWS)].float().nan_to_num(0, 0, 0)
    spreads, means = torch.std_mean(rows, 0, correction=0)
    sizes = ((rows - means) / spreads).nan_to_num(0, 0, 0).square().mean(1).sqrt()
    levels = rows.new_tensor(QUANTILES)
    summary = {"means": means, "spreads": spreads, "rows": sizes}
    summary = {name: values.quantile(levels) for name, values in summary.items()}
    summary["bounds"] = torch.stack(rows.aminmax())
    return {name: [float(f"{x:.3g}") for x in values.tolist()] for name, values in summary.items()}


def _shuffled(quantiles: Sequence[float], count: int) -> torch.Tensor:
    """So many values of that distribution. Of two or more, one is at each extreme."""
    levels = np.linspace(0, 1, count) if count > 1 else [0.5]
    values = torch.tensor(np.interp(levels, QUANTILES, quantiles), dtype=torch.float32)
    return values[torch.randperm(count)]


def drawn_like(
    dtype: torch.dtype,
    shape: Sequence[int],
    strides: Sequence[int],
    *,
    bounds: Sequence[Any],
    means: Sequence[float] = (),
    spreads: Sequence[float] = (),
    rows: Sequence[float] = (),
) -> torch.Tensor:
    """The last three are given at QUANTILES. Integers are uniform within their bounds."""
    if dtype.is_floating_point:
        width = shape[-1] if shape else 1
        values = torch.randn(math.prod(shape) // width, width)
        values.mul_(_shuffled(rows, len(values))[:, None]).mul_(_shuffled(spreads, width))
        values = values.add_(_shuffled(means, width)).clamp_(*bounds).view(shape)
    else:
        values = torch.randint(bounds[0], bounds[1] + 1, shape)
    return torch.empty_strided(shape, strides, dtype=dtype).copy_(values)
