"""Outputs of four bits, and their blocks' scales. A step is so coarse that it counts as the unit.

Rounding decides a few codes, and a scale that it decides changes every code of its block.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from farm.judge.comparison.conditioning import without_noise
from farm.judge.comparison.mismatch import extent, index_of
from farm.tasks.dispatch import OpMode, op_name
from farm.tasks.formats import FP8_TOLERANCE, Packing, format_of
from farm.tasks.info import Shape, TensorSpec
from farm.tasks.inputs import rare
from farm.tasks.packing import steps_of
from farm.tasks.task import Outputs
from farm.tasks.tensors import map_unkept, tensors_in

MOST_SHARE = FP8_TOLERANCE  # Of the values, that may be one step off.


def coded_outputs(specs: list[TensorSpec], declared: Mapping[str, Packing]) -> dict[int, Packing]:
    """By their numbers. FP8 is among them only beside another, as its scale or its values."""
    found = (declared.get(f"output {n}", format_of(s.dtype).packing) for n, s in enumerate(specs))
    coded = {number: packing for number, packing in enumerate(found) if packing}
    beside: dict[int, Packing] = {n: "fp8" for n, spec in enumerate(specs) if coded and spec.is_fp8}
    return beside | coded


class _BlurredMaxima(OpMode):
    """Moving the inputs may leave a block's maximum as it is, as after a norm or among ties."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if op_name(func) in ("amax", "max") and (top := tensors_in(result)[0]).is_floating_point():
            top.mul_(torch.empty_like(top).uniform_(-1, 1) * rare.blur_of(self._dtype) + 1)
        return result


def resampled(
    answer: Callable[[list[Any]], Outputs], arguments: list[Any], shape: Shape
) -> Outputs:
    """The reference's outputs, as other honest rounding might make them."""
    dtypes = {tensor.dtype for tensor in tensors_in(arguments)}
    coarsest = next((d for d in (torch.bfloat16, torch.float16) if d in dtypes), torch.float32)
    moved = map_unkept(partial(rare.blurred, constant=0), arguments, shape)
    with _BlurredMaxima(coarsest):
        return answer(moved)


class Codes:
    """Of one input."""

    def __init__(
        self,
        coded: Mapping[int, Packing],
        got: Outputs,
        ref: Outputs,
        resample: Callable[[], Outputs],
    ) -> None:
        def steps(outputs: Outputs) -> Outputs:
            return [steps_of(outputs[n], packing).float() for n, packing in coded.items()]

        self._numbers, self._got, self._ref = list(coded), steps(got), steps(ref)
        settled = without_noise(self._got, self._ref, self._ref, lambda: steps(resample()))
        self._left = self._got  # With the reference's value wherever rounding decides it.
        for enough in (MOST_SHARE / 4, MOST_SHARE):  # The first spares L2 a near miss.
            if max(self._shares()) > enough:
                self._left = next(settled)

    def worst(self) -> tuple[float, str]:
        """The greatest share of wrong values, which is infinite if one is off by several steps."""
        share, place = max((share, place) for place, share in enumerate(self._shares()))
        if share <= MOST_SHARE:
            return share, ""
        got, ref = self._got[place], self._ref[place]
        errors = (self._left[place] - ref).abs()
        index = index_of(int(errors.argmax()), errors)
        return share, (
            f"unpacked, output {self._numbers[place]}{list(index)} is at step {got[index]:.0f} of "
            f"its format, wanted {ref[index]:.0f} (up to {MOST_SHARE:.0%} may be one step off)\n"
            f"{extent(errors > 0)}"
        )

    def histograms(self) -> Tensor:
        """Of the largest output's steps, for the reference and then the candidate."""
        sides = max(zip(self._ref, self._left, strict=True), key=lambda pair: pair[0].numel())
        return torch.stack(
            [(s.flatten().long() % 256).bincount(minlength=256) for s in sides]
        ).cpu()

    def _shares(self) -> list[float]:
        errors = ((got - ref).abs_() for got, ref in zip(self._left, self._ref, strict=True))
        return [math.inf if (e > 1).any() else e.sum().item() / (e.numel() or 1) for e in errors]
