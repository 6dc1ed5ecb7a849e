"""Words for a wrong output: how many elements are wrong, and where."""

import math

import numpy as np
import torch

from farm.judge.comparison.deviation import Deviation, rms


def index_of(flat: int, tensor: torch.Tensor) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat, tuple(tensor.shape))))


def describe(
    name: str, found: Deviation, allowed: float, got: torch.Tensor, ref: torch.Tensor
) -> str:
    index = index_of(found.index, got)
    text = f"{name}{list(index)} is {got[index].item():.7g}, wanted {ref[index].item():.7g}"
    wrong = _wrong_elements(got, ref, allowed + found.excused.worst)
    if found.is_bias:
        text += f" (the whole output is scaled wrongly, by {found.value:.2g}; "
        text += f"tolerance {allowed:g})"
    else:
        wrong[index] = True
        if not math.isinf(found.value):
            text += f" (deviation {found.value:.2g}; tolerance {allowed:g})"
    return f"{text}\n{extent(wrong)}" if got.numel() > 1 and wrong.any() else text


def _wrong_elements(got: torch.Tensor, ref: torch.Tensor, limit: float) -> torch.Tensor:
    if not ref.is_floating_point():
        return got != ref
    got, ref = got.float(), ref.float()
    scale = ref.abs().clamp_(min=min(rms(ref), torch.finfo(torch.float32).max))
    return ~((got - ref).abs_() <= scale.mul_(limit)) & (got != ref) & ~ref.isnan()


def extent(wrong: torch.Tensor) -> str:
    """Such as: 24 of 8,000 elements are wrong, in every row, and the last 3 of 1,000 columns."""
    count = int(wrong.count_nonzero())
    if count == wrong.numel():
        return f"all {count:,} elements are wrong"
    places = []
    for axis, size in enumerate(wrong.shape):
        unit = {1: "column", 2: "row"}.get(wrong.dim() - axis, "") if wrong.dim() > 1 else "element"
        others = [other for other in range(wrong.dim()) if other != axis]
        hit = (wrong.any(others) if others else wrong).nonzero().flatten()
        if size > 1 and (unit or len(hit) < size):
            place = _place(unit or "slice", size, len(hit), int(hit[0]), int(hit[-1]))
            places.append(place if unit else f"{place} of axis {axis}")
    verb = "is" if count == 1 else "are"
    return f"{count:,} of {wrong.numel():,} elements {verb} wrong, in {', and '.join(places)}"


def _place(unit: str, size: int, count: int, first: int, last: int) -> str:
    if count == size:
        return f"every {unit}"
    if count == 1:
        return f"the last {unit} only" if last == size - 1 else f"{unit} {first} only"
    if count <= last - first:
        return f"{count:,} of {size:,} {unit}s, from {first} to {last}"
    if last == size - 1:
        return f"the last {count:,} of {size:,} {unit}s"
    return f"the first {count:,} of {size:,} {unit}s" if not first else f"{unit}s {first} to {last}"
