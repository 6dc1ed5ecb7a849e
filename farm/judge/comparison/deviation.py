"""The deviation rule: a result's error beyond the reference's own rounding."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from farm.tasks.formats import FP8_TOLERANCE, format_of
from farm.tasks.tensors import bits_differ

MAX_FACTOR = 5  # No input may deviate by more than this many tolerances,
MAX_SHARE = 0.05  # and no more than this share of the inputs by more than one.
SHORT_ROW = 64
# Elements at a time. It bounds the float64 temporaries, and on a CPU keeps them in cache.
_CHUNK = {"cuda": 2**25, "cpu": 2**16}


@dataclass(frozen=True)
class Error:
    """A result's distance from the exact one, in the two ways that the rule measures."""

    worst: float = 0.0  # Infinite when an integer or a non-finite value is wrong.
    bias: float = 0.0

    def __or__(self, other: "Error") -> "Error":
        return Error(max(self.worst, other.worst), max(self.bias, other.bias))


@dataclass(frozen=True)
class Deviation:
    error: Error = Error()
    excused: Error = Error()  # By the reference's own rounding.
    index: int = 0  # Of the worst element, in the flattened output.
    max_abs_error: float = 0.0
    max_rel_error: float = 0.0

    @property
    def value(self) -> float:
        return max(0.0, self.error.worst - self.excused.worst, self.error.bias - self.excused.bias)

    @property
    def is_bias(self) -> bool:
        return 0 < self.value == self.error.bias - self.excused.bias


def tolerance(dtype: torch.dtype, *, from_fp8: bool = False) -> float:
    number_format = format_of(dtype)
    return FP8_TOLERANCE if from_fp8 and number_format.is_float else number_format.tolerance


def rms(values: Tensor) -> float:
    """Of the finite ones."""
    squares, count = 0.0, 0
    for chunk in values.reshape(-1).split(_CHUNK[values.device.type]):
        wide = chunk.double()
        squares += wide.nan_to_num(0, 0, 0).square().sum().item()
        count += int(wide.isfinite().sum())
    return math.sqrt(squares / max(count, 1))


def deviation(
    got: Tensor, ref: Tensor, exact: Tensor, own_rms: float | None = None, *, foreign: bool = False
) -> Deviation:
    """`own_rms` is given for an imported task: the output's RMS on the task's own inputs.

    With `foreign` inputs, a NaN in the reference means that they are outside the task's domain.
    """
    if not ref.numel():
        return Deviation()
    if not ref.is_floating_point():
        wrong = ((got != ref) & (got != exact)).flatten()
        return Deviation(Error(math.inf if wrong.any() else 0.0), index=int(wrong.byte().argmax()))
    floor, by_row = _least_scale(exact, ref.dtype, own_rms)
    rows, offset = [], 0
    for g, r, e in _row_chunks(got, ref, exact):
        rows.append(_statistics(g.double(), r.double(), e.double(), floor, by_row, foreign, offset))
        offset += g.numel()
    table = torch.stack(rows).cpu()
    worst_got, worst_ref, max_abs, max_rel = table[:, :4].amax(0).tolist()
    slope_got, slope_ref, weight = table[:, 4:7].sum(0).tolist()
    eps = torch.finfo(ref.dtype).eps
    weight = weight or math.inf
    error = Error(worst_got, abs(slope_got) / weight)
    excused = Error(2 * max(worst_ref, eps), 2 * abs(slope_ref) / weight + 2 * eps / weight**0.5)
    return Deviation(error, excused, int(table[table[:, 0].argmax(), 7]), max_abs, max_rel)


def first_nan(got: Tensor, sample: Tensor) -> Deviation:
    """What one sample of a random output can show: a NaN, where all its own values are finite."""
    nans = got.float().isnan().flatten() & sample.float().isfinite().all()
    worst, index = (math.inf, int(nans.byte().argmax())) if nans.any() else (0.0, 0)
    return Deviation(Error(worst), index=index, max_abs_error=math.inf, max_rel_error=math.inf)


def agreement(got: Tensor, ref: Tensor, own_rms: float) -> Deviation | None:
    """A bound on the deviation, if the two are so close that float64 could change no verdict."""
    if not ref.is_floating_point() or not ref.numel():
        return Deviation() if torch.equal(got, ref) else None
    floor, by_row = _least_scale(ref, ref.dtype, own_rms)
    rows = []
    for g, r in _row_chunks(got, ref):
        r = r.float()
        error, size = (g.float() - r).abs_(), r.abs()
        row_rms = torch.linalg.vector_norm(r, dim=-1, keepdim=True) / r.shape[-1] ** 0.5
        scale = size.clamp(min=(row_rms.nan_to_num(0, 0) * by_row).clamp(min=floor))
        relative = error.div(size).nan_to_num_(0, 0)
        rows.append(torch.stack([error.div(scale).amax(), error.amax(), relative.amax()]))
    bound, max_abs, max_rel = torch.stack(rows).amax(0).tolist()
    close = bound <= tolerance(ref.dtype) / 2  # False for NaN.
    return Deviation(Error(bound), max_abs_error=max_abs, max_rel_error=max_rel) if close else None


def rough_agreement(
    calls: Iterable[tuple[list[Tensor], list[Tensor]]], own_rms: list[float]
) -> list[Deviation] | None:
    """`agreement` for each output of many calls, and cheaper: no scale is below `own_rms`."""
    distances, dtypes = [], []
    for got, ref in calls:
        distances.append(torch.stack(list(map(_distance, got, ref))))
        dtypes = [output.dtype for output in got]
    worst = torch.stack(distances).amax(0).tolist()
    bounds = [
        error / rms if rms else error and math.inf
        for error, rms in zip(worst, own_rms, strict=True)
    ]
    close = all(bound <= tolerance(dtype) / 2 for bound, dtype in zip(bounds, dtypes, strict=True))
    return [Deviation(Error(bound)) for bound in bounds] if close else None  # Not for NaN.


def _distance(got: Tensor, ref: Tensor) -> Tensor:
    if ref.is_floating_point() and format_of(ref.dtype).has_arithmetic and ref.numel():
        return (got - ref).abs_().amax().double()
    return torch.where(bits_differ(got, ref), math.inf, 0.0).double()


def _least_scale(exact: Tensor, dtype: torch.dtype, own_rms: float | None) -> tuple[float, bool]:
    """The scale's floor, and whether each row's RMS raises it. Below `tiny`, GPUs flush to zero."""
    floor = max(torch.finfo(dtype).tiny, own_rms or 0.0)
    if own_rms is not None and (exact.dim() == 0 or exact.shape[-1] < SHORT_ROW):
        return max(floor, rms(exact)), False
    return floor, True


def _row_chunks(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    width = tensors[0].shape[-1] if tensors[0].dim() else 1
    return zip(
        *(t.reshape(-1, width).split(max(1, _CHUNK[t.device.type] // width)) for t in tensors),
        strict=True,
    )


def _statistics(
    got: Tensor, ref: Tensor, exact: Tensor, floor: float, by_row: bool, foreign: bool, offset: int
) -> Tensor:
    count: Tensor | int = exact.shape[-1]
    wrong = None
    if not (got.sum() + ref.sum() + exact.sum()).isfinite():
        judged, wrong = _sort_non_finite(got, ref, exact, foreign)
        got, ref, exact = (tensor.where(judged, 0) for tensor in (got, ref, exact))
        count = judged.sum(-1, keepdim=True).clamp(min=1)
    row_rms = (exact.square().sum(-1, keepdim=True) / count).sqrt()
    scale = exact.abs().clamp(min=(row_rms * by_row).clamp(min=floor))
    unit, got_error, ref_error = exact / scale, (got - exact) / scale, (ref - exact) / scale
    errors = got_error.abs() if wrong is None else got_error.abs().masked_fill_(wrong, math.inf)
    worst, index = errors.flatten().max(0)
    plain_error = (got - ref).abs_()
    return torch.stack(
        [
            worst,
            ref_error.abs().amax(),
            plain_error.amax(),
            (plain_error / ref.abs()).nan_to_num_(0, 0).amax(),
            (got_error * unit).sum(),
            (ref_error * unit).sum(),
            unit.square().sum(),
            index.double() + offset,
        ]
    )


def _sort_non_finite(
    got: Tensor, ref: Tensor, exact: Tensor, foreign: bool
) -> tuple[Tensor, Tensor]:
    """The elements to judge by their error, and those that are plainly wrong."""
    finite = ref.isfinite() & exact.isfinite()
    # Where only one of the two overflows, the answer depends on the order of operations.
    must_match = ~ref.isfinite() & ~exact.isfinite() & ~(ref.isnan() & foreign)
    matches = (got == ref) | (got.isnan() & ref.isnan())
    wrong = (finite & ~got.isfinite()) | (must_match & ~matches)
    return finite & ~wrong, wrong
