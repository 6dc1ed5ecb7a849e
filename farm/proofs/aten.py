"""What each ATen op of a plan computes: its first output, as a function of the coordinates."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from farm.proofs import scalars
from farm.proofs.formulas import ONE, ZERO, Formula, choose, real
from farm.proofs.indices import FALSE, TRUE, Index, all_of, index, truncated, within
from farm.proofs.outcomes import Unknown
from farm.proofs.scalars import INTEGER, REAL, Value, integer, select

Coordinates = tuple[Index, ...]
Element = Callable[[Coordinates], Value]
_REDUCTIONS = {
    "sum": "add", "prod": "mul", "amax": "maximum", "max": "maximum", "amin": "minimum",
    "min": "minimum", "cumsum": "add", "cumprod": "mul",
}  # fmt: skip
_LOGIC: dict[str, Callable[..., Value]] = {
    "and": scalars.both, "or": scalars.either, "not": scalars.negation
}  # fmt: skip


@dataclass(frozen=True)
class Tensor:
    """Two are equal if they are the same view of the same contents."""

    read: Callable[[Index], Value]
    offset: Index
    shape: tuple[Index, ...]
    stride: tuple[Index, ...]
    dtype: str

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def address(self, at: Sequence[Index]) -> Index:
        """With broadcasting, as a size of 1 has a stride of 0."""
        steps = zip(reversed(at), reversed(self.stride), strict=False)
        return sum((i * stride for i, stride in steps), self.offset)

    def __call__(self, at: Sequence[Index]) -> Value:
        return self.read(self.address(at))


# Given what identifies a product, and its elements. See `memory.Shared`.
Share = Callable[[Hashable, Tensor, Element], Element]


def define(op: str, a: dict[str, Any], out: Tensor, share: Share) -> Element:
    """Scalars in `a` are Python's. `out` gives the result's shape and dtype."""
    x: Any = a.get("self")
    match op:
        case "_to_copy" | "clone" | "copy":
            return partial(_converted, a.get("src", x), out)
        case "full" | "full_like" | "fill" | "scalar_tensor":
            return partial(_element, a.get("fill_value", a.get("value", a.get("s"))))
        case "arange":
            start, step = (_element(a.get(k, n), ()) for k, n in (("start", 0), ("step", 1)))
            return lambda at: _apply("add", out, start, _apply("mul", out, at[0], step))
        case "max" | "min" if "other" in a:
            return define(f"{op}imum", a, out, share)
        case "cumsum" | "cumprod":
            return partial(_cumulative, _REDUCTIONS[op], x, out, a["dim"] % len(x.shape))
        case "mean" | "var":
            return _moment(op, x, a)
        case _ if op in _REDUCTIONS:
            return _reduced(_REDUCTIONS[op], x, a, partial(_converted, x, out))
        case "mm" | "bmm":
            return share((op, x, a["mat2"]), out, partial(_product, x, a["mat2"]))
        case "convolution":
            core = {name: value for name, value in a.items() if name != "bias"}
            plain = share(tuple(core.items()), out, partial(_convolution, a, int(out.shape[1])))
            return (lambda at: real(plain(at)) + real(a["bias"](at[1:2]))) if a["bias"] else plain
        case _ if "pool" in op:
            return partial(_pool, op, a)
        case "flip":
            return partial(_flipped, x, {dim % len(x.shape) for dim in a["dims"]})
        case "cat":
            return partial(_joined, a["tensors"], a["dim"] % len(out.shape))
        case "constant_pad_nd":
            return partial(_padded, x, a["pad"][::2], a["value"])
        case "gather":
            return lambda at: x(_with(at, a["dim"] % len(at), integer(a["index"](at))))
        case "index":
            return partial(_indexed, x, a["indices"])
    return partial(_pointwise, op, a, out)


def _element(x: Any, at: Coordinates) -> Value:
    return x(at) if isinstance(x, Tensor) else x if isinstance(x, Value) else index(x)


def _with(at: Coordinates, axis: int, i: Index) -> Coordinates:
    return (*at[:axis], i, *at[axis + 1 :])


def _apply(op: str, out: Tensor, *operands: Value) -> Value:
    if out.is_float or (op in INTEGER and any(isinstance(x, Formula) for x in operands)):
        return REAL[op](*map(real, operands))
    if op not in INTEGER:
        raise Unknown(f"aten.{op} on integers")
    return INTEGER[op](*operands)


def _converted(x: Any, out: Tensor, at: Coordinates) -> Value:
    if isinstance(x, Tensor) and x.is_float and not out.is_float and out.dtype != "bool":
        raise Unknown("floating-point values are rounded to integers")
    return _element(x, at)


def _pointwise(op: str, a: dict[str, Any], out: Tensor, at: Coordinates) -> Value:
    names = ("condition", "self", "other", "exponent")
    operands = [_element(a[name], at) for name in names if name in a]
    match op:
        case "where":
            return select(*operands)
        case "lt" | "le" | "gt" | "ge" | "eq" | "ne":
            return scalars.compare(op, *operands)
        case "add" | "sub":
            operands[1] = _apply("mul", out, operands[1], _element(a["alpha"], at))
        case "clamp":
            [value] = operands
            for bound, extreme in (("min", "maximum"), ("max", "minimum")):
                if a[bound] is not None:
                    value = _apply(extreme, out, value, _element(a[bound], at))
            return value
        case "div" if mode := a.get("rounding_mode"):
            dividend, divisor = map(integer, operands)
            return dividend // divisor if mode == "floor" else truncated(dividend, divisor)
        case _ if op.startswith("logical") or (op.startswith("bitwise") and out.dtype == "bool"):
            truths = (scalars.compare("ne", x, FALSE) for x in operands)
            return _LOGIC[op.partition("_")[2]](*truths)
    return _apply(op, out, *operands)


def _over(name: str, sizes: Sequence[Index | int], term: Element, at: Coordinates = ()) -> Formula:
    """A reduction over several axes."""
    if len(at) == len(sizes):
        return real(term(at))
    return scalars.reduction(
        name, int(sizes[len(at)]), lambda i: _over(name, sizes, term, (*at, i))
    )


def _axes(x: Tensor, a: dict[str, Any]) -> list[int]:
    dim = a.get("dim")
    listed = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return sorted({axis % len(x.shape) for axis in listed}) if x.shape else []


def _reduced(name: str, x: Tensor, a: dict[str, Any], term: Element) -> Element:
    if not (x.is_float or x.dtype == "bool"):
        raise Unknown("it reduces integers")
    axes, rank = _axes(x, a), len(x.shape)
    kept = [axis for axis in range(rank) if a.get("keepdim") or axis not in axes]

    def element(at: Coordinates) -> Value:
        def inner(along: Coordinates) -> Value:
            where = dict(zip(kept, at, strict=True)) | dict(zip(axes, along, strict=True))
            return term(tuple(where[axis] for axis in range(rank)))

        return _over(name, [x.shape[axis] for axis in axes], inner)

    return element


def _moment(op: str, x: Tensor, a: dict[str, Any]) -> Element:
    count = math.prod(int(x.shape[axis]) for axis in _axes(x, a))
    total = _reduced("add", x, a, x)
    if op == "mean":
        return lambda at: real(total(at)) / count
    squares = _reduced("add", x, a, lambda at: real(x(at)) * real(x(at)))
    correction = a.get("unbiased", a.get("correction"))
    freedom = count - real(_element(1 if correction is None else correction, ()))
    return lambda at: (real(squares(at)) - (t := real(total(at))) * t / count) / freedom


def _cumulative(name: str, x: Tensor, out: Tensor, axis: int, at: Coordinates) -> Value:
    if not (x.is_float and out.is_float):
        raise Unknown("it scans integers")
    return scalars.reduction(name, at[axis] + 1, lambda i: x(_with(at, axis, i)))


def _product(x: Tensor, y: Tensor, at: Coordinates) -> Value:
    return _over(
        "add", x.shape[-1:], lambda k: real(x(at[:-1] + k)) * real(y(at[:-2] + k + at[-1:]))
    )


def _geometry(a: dict[str, Any], rank: int) -> list[Sequence[int]]:
    """Stride, padding and dilation. One number stands for every axis."""
    defaults: dict[str, Any] = {"stride": a.get("kernel_size"), "padding": (0,), "dilation": (1,)}
    return [((a.get(name) or default) * rank)[:rank] for name, default in defaults.items()]


def _window(a: dict[str, Any], at: Coordinates, offsets: Coordinates) -> Coordinates:
    axes = zip(at, offsets, *_geometry(a, len(at)), strict=True)
    return tuple(i * stride - padding + k * dilation for i, k, stride, padding, dilation in axes)


def _convolution(a: dict[str, Any], channels: int, at: Coordinates) -> Value:
    x, weight, (batch, channel), place = a["input"], a["weight"], at[:2], at[2:]
    inputs, outputs = int(x.shape[1]) // a["groups"], channels // a["groups"]

    def term(along: Coordinates) -> Value:
        source, offsets, exists = channel // outputs * inputs + along[0], along[1:], TRUE
        if a["transposed"]:
            axes = zip(place, offsets, *_geometry(a, len(place)), strict=True)
            spread = [(i + padding - k * dilation, step) for i, k, step, padding, dilation in axes]
            where = tuple(i // step for i, step in spread)
            exists = all_of((i % step).equals(0) for i, step in spread)
            factor = weight((source, channel % outputs, *offsets))
        else:
            where, factor = _window(a, place, offsets), weight((channel, *along))
        product = real(x((batch, source, *where))) * real(factor)
        return choose(exists & within(where, x.shape[2:]), product, ZERO)

    return _over("add", [inputs, *weight.shape[2:]], term)


def _pool(op: str, a: dict[str, Any], at: Coordinates) -> Value:
    x, rank = a["self"], int(op[len("max_pool")])
    sizes = (a["kernel_size"] * rank)[:rank]

    def over(name: str, outside: Formula, inside: Element) -> Formula:
        def term(offsets: Coordinates) -> Value:
            where = _window(a, at[-rank:], offsets)
            return select(within(where, x.shape[-rank:]), inside(at[:-rank] + where), outside)

        return _over(name, sizes, term)

    if op.startswith("max"):
        return over("maximum", real(-math.inf), x)
    if a["ceil_mode"]:
        raise Unknown(f"aten.{op} with ceil_mode")
    count = math.prod(sizes) if a["count_include_pad"] else over("add", ZERO, lambda _: ONE)
    return over("add", ZERO, x) / (a["divisor_override"] or count)


def _flipped(x: Tensor, axes: set[int], at: Coordinates) -> Value:
    return x([x.shape[axis] - 1 - i if axis in axes else i for axis, i in enumerate(at)])


def _joined(parts: Sequence[Tensor], axis: int, at: Coordinates) -> Value:
    first, *rest = (part for part in parts if FALSE not in part.shape)
    size = first.shape[axis]
    own = first(_with(at, axis, at[axis] % size))  # Kept inside it, which keeps its address simple.
    if not rest:
        return own
    return select(at[axis] < size, own, _joined(rest, axis, _with(at, axis, at[axis] - size)))


def _padded(x: Tensor, before: Sequence[int], value: Any, at: Coordinates) -> Value:
    shifts = [0] * (len(at) - len(before)) + list(reversed(before))
    where = [i - shift for i, shift in zip(at, shifts, strict=True)]
    return select(within(where, x.shape), x(where), _element(value, at))


def _indexed(x: Tensor, tables: Sequence[Tensor | None], at: Coordinates) -> Value:
    """The indices' axes stand where the indexed axes were if those are adjacent, or else first."""
    used = {axis: table for axis, table in enumerate(tables) if table}
    if any(table.dtype == "bool" for table in used.values()):
        raise Unknown("it indexes with a mask")
    rank = max(len(table.shape) for table in used.values())
    first = min(used) if max(used) - min(used) < len(used) else 0
    others = iter(at[:first] + at[first + rank :])
    picked = {axis: integer(table(at[first : first + rank])) for axis, table in used.items()}
    picked = {axis: i + (i < 0) * x.shape[axis] for axis, i in picked.items()}
    return x([picked[axis] if axis in picked else next(others) for axis in range(len(x.shape))])
