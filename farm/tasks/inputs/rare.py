"""Families for the faults that ordinary inputs miss: extreme values, poison and far indices."""

import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from farm.tasks.formats import format_of
from farm.tasks.inputs.families import changed
from farm.tasks.tensors import map_tensors, tensors_in
from farm.tasks.wide import wide

THOUSANDS, HUGE, TINY, CONSTANTS = "thousands", "huge", "tiny", "its constants"
OPPOSED = "huge and tiny"
POISONED, ONLY_PADDING, BLOCKS, FAR = "poisoned", "only padding", "-inf blocks", "far indices"
LARGE = (THOUSANDS, HUGE, CONSTANTS)
MAGNITUDES = (*LARGE, TINY, OPPOSED)
PADDED = (POISONED, ONLY_PADDING)
DESCRIPTIONS = {
    **dict.fromkeys([THOUSANDS, HUGE, TINY], "one input has normal values"),
    CONSTANTS: "one input has values at and beside a number in the candidate's text",
    OPPOSED: "one input has large normal values, and the others are as much smaller",
    POISONED: "NaN in the rows that pad a batch, and in memory that the answer does not depend on",
    ONLY_PADDING: "every row pads the batch, as while a CUDA graph is captured",
    BLOCKS: "whole blocks of -inf, before and after the finite values",
    FAR: "the same inputs, with the rows that the indices name at the far end of a long tensor",
}
_PLANTED_EVERY = 5  # Odd, so that each lane of a vector gets some.


def magnified(own: Tensor, scale: float) -> Tensor:
    """Normal values of that size. One row is all negative, for a maximum that starts too high."""

    def change(x: Tensor) -> Tensor:
        rows = torch.randn_like(x).reshape(-1, x.shape[-1] if x.dim() else 1)
        if len(rows) > 1:
            rows[int(torch.randint(len(rows), (), device="cpu"))].abs_().add_(1).neg_()
        largest = torch.finfo(own.dtype).max
        return rows.mul_(scale).clamp_(-largest, largest).view(x.shape)

    return changed(own, change)


def beside(own: Tensor, constant: float, background: float) -> Tensor:
    """Normal values of size `background`, among which are ±`constant` and its neighbours."""

    def change(x: Tensor) -> Tensor:
        flat = magnified(x, background).flatten()
        planted = flat[int(torch.randint(3, (), device="cpu")) :: _PLANTED_EVERY]
        at = torch.full_like(planted, constant, dtype=own.dtype)
        steps = torch.randint_like(planted, -1, 2)
        near = at.nextafter(at * (1 + steps).to(own.dtype))
        planted.copy_(near.copysign(torch.randn_like(planted)))
        largest = torch.finfo(own.dtype).max
        return flat.clamp_(-largest, largest).view(x.shape)

    return changed(own, change)


def among_scales(own: Tensor, constant: float) -> Tensor:
    """The same, with `constant` in place of some."""
    planted = torch.arange(own.numel(), device=own.device).view(own.shape) % _PLANTED_EVERY == 0
    return own.clone().masked_fill_(planted, constant)


def blur_of(dtype: torch.dtype) -> float:
    return 1.5 * max(torch.finfo(dtype).eps, 2**-10)


def blurred(x: Tensor, constant: float) -> Tensor:
    """Moved by about its own rounding error, or TF32's. Values at or beside ±`constant` stay."""
    if not (x.is_floating_point() and format_of(x.dtype).has_arithmetic):
        return x
    eps, step = torch.finfo(x.dtype).eps, blur_of(x.dtype)
    moved = torch.empty_like(wide(x)).uniform_(1 - step, 1 + step).mul_(x).to(x.dtype)
    return moved.where((x.abs() - constant).abs_() > 2 * eps * constant, x)


def live_rows(tokens: int) -> int:
    """How many come before the padding. The boundary then lies inside a tile of any usual size."""
    drawn = int(torch.randint(max(1, tokens - 1), (), device="cpu")) + 1
    return next(rows for rows in range(drawn, 0, -1) if math.gcd(rows, 6) == 1)


def pad(
    arguments: list[Any], live: int, by_token: Collection[int], padding: Mapping[int, int]
) -> None:
    """Makes the later rows what vLLM leaves there. Both collections go by a tensor's number."""
    for number, tensor in enumerate(tensors_in(arguments)):
        if number in by_token and (tensor.is_floating_point() or number in padding):
            tensor[live:].fill_(padding.get(number, torch.nan))


def count_live(arguments: list[Any], by_token: Collection[int]) -> int | None:
    """The rows that `pad` has left, if it had a tensor to put NaN in."""
    tensors = tensors_in(arguments)
    floats = (tensors[n] for n in sorted(by_token) if tensors[n].is_floating_point())
    if (first := next(floats, None)) is None:
        return None
    return len(first) - int(first.reshape(len(first), -1)[:, 0].float().isnan().sum())


def has_minus_infinity(tensor: Tensor) -> bool:
    number_format = format_of(tensor.dtype)
    can = number_format.is_float and number_format.has_arithmetic and tensor.dim()
    return bool(can and tensor.isneginf().any())


def in_blocks(arguments: list[Any]) -> list[Any]:
    """One tensor that holds -inf keeps only a window of each row, around a finite value."""
    masks = [n for n, tensor in enumerate(tensors_in(arguments)) if has_minus_infinity(tensor)]
    chosen = masks[int(torch.randint(len(masks), (), device="cpu"))] if masks else None
    numbers = itertools.count()
    return map_tensors(lambda t: _windowed(t) if next(numbers) == chosen else t, arguments)


def _windowed(x: Tensor) -> Tensor:
    """Its rows keep their last finite value, their first, or any, in turn."""
    rows = x.reshape(-1, width := x.shape[-1])
    columns = torch.arange(width, device=x.device)
    kind = torch.arange(len(rows), device=x.device)[:, None] % 3
    liking = torch.where(
        kind == 2, torch.rand(rows.shape, device=x.device), columns * (1 - 2 * kind)
    )
    centre = liking.masked_fill_(rows.isneginf(), -torch.inf).argmax(1, keepdim=True)
    reach = (width / 2) ** torch.rand(centre.shape, device=x.device) - 1
    windowed = rows.masked_fill((columns - centre).abs_() > reach, -torch.inf)
    return torch.empty_like(x).copy_(windowed.view(x.shape))
