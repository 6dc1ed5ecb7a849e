"""Symbolic real numbers: what one element of a tensor is, in terms of the inputs.

Equal expressions are one object. A truth value is a formula that is 0 or 1.

A comparison of a subject with a constant gives `pieces`: a branch for each interval of the subject,
and one for each cut between them. Operations go inside the branches, so that `min(max(x, -1), 1)`
and a chain of `where` end in the same form.
"""

import bisect
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterator
from fractions import Fraction
from functools import cache, wraps
from typing import Any, Literal

from farm.proofs.indices import Index, variables_of

Kind = Literal[
    "constant", "input", "integer", "undefined", "add", "multiply", "scale", "inverse", "function",
    "maximum", "choose", "mix", "step", "is_zero", "is_infinite", "pieces", "fold", "state",
    "recurrence", "gather",
]  # fmt: skip
Number = Fraction | float  # A float is an infinity.
_serials = itertools.count()
_EXACT: dict[tuple[str, Number], Number] = {
    ("exp", 0): 1, ("exp", -math.inf): 0, ("exp", math.inf): math.inf, ("log", 1): 0,
    ("sqrt", 0): 0, ("sqrt", 1): 1, ("erf", 0): 0, ("sin", 0): 0, ("cos", 0): 1,
}  # fmt: skip


class Formula:
    def __init__(self, kind: Kind, operands: tuple[Any, ...], detail: Any) -> None:
        self.kind, self.operands, self.detail = kind, operands, detail
        self.serial, self.free = next(_serials), variables_of(operands)
        if kind == "state":
            self.free = frozenset([detail])
        elif kind in ("fold", "recurrence"):
            self.free -= set(detail[1:])
        elif kind == "gather":
            self.free = operands[0].free - {detail} | operands[1].free
        self.value: Number | None = detail if kind == "constant" else None
        self.nonnegative: bool = _is_nonnegative(self)

    def __add__(self, other: "Formula | Number") -> "Formula":
        return add(self, real(other))

    def __mul__(self, other: "Formula | Number") -> "Formula":
        return multiply(self, real(other))

    def __neg__(self) -> "Formula":
        return self * -1

    def __sub__(self, other: "Formula | Number") -> "Formula":
        return self + -other

    def __rsub__(self, other: Number) -> "Formula":
        return -self + other

    def __truediv__(self, other: "Formula | Number") -> "Formula":
        return self * inverse(real(other))

    __radd__, __rmul__ = __add__, __mul__


def _is_nonnegative(x: Formula) -> bool:
    signs = [operand.nonnegative for operand in x.operands if isinstance(operand, Formula)]
    match x.kind:
        case "constant":
            return x.detail >= 0
        case "function":
            return x.detail in ("exp", "sqrt")
        case "multiply":
            return all(signs) or x.operands[0] is x.operands[1]
        case "scale":
            return x.detail > 0 and all(signs)
        case "maximum":
            return any(signs)
        case "pieces":
            return _pieces_are_nonnegative(x)
    return x.kind in ("add", "inverse", "choose", "fold", "gather", "undefined") and all(signs)


@cache
def node(kind: Kind, *operands: Formula | Index, detail: Hashable = None) -> Formula:
    return Formula(kind, operands, detail)


UNDEFINED, UNWRITTEN = node("undefined"), node("undefined", detail="memory that nothing wrote")


def real(x: Formula | Index | Number) -> Formula:
    if isinstance(x, Formula):
        return x
    if isinstance(x, Index):
        if x.low == x.high:
            return real(x.low)
        return choose(x, ONE, ZERO) if (x.low, x.high) == (0, 1) else node("integer", x)
    if isinstance(x, float) and not math.isfinite(x):
        return UNDEFINED if math.isnan(x) else node("constant", detail=x)
    return node("constant", detail=Fraction(x))


ZERO, ONE = real(0), real(1)


def element(name: Hashable, address: Index) -> Formula:
    """Of an input, which may hold any real numbers."""
    return node("input", address, detail=name)


def walk(*roots: Formula) -> Iterator[Formula]:
    seen, todo = set(roots), list(dict.fromkeys(roots))
    while todo:
        yield (x := todo.pop())
        new = [part for part in x.operands if isinstance(part, Formula) and part not in seen]
        seen.update(new)
        todo += dict.fromkeys(new)


def _pointwise(operation: Callable[..., Formula]) -> Callable[..., Formula]:
    """Makes an operation go inside its operands' pieces or mask, if they share those."""

    @cache
    @wraps(operation)
    def apply(*operands: Any) -> Formula:
        if UNDEFINED in operands:
            return UNDEFINED
        formulas = [x for x in operands if isinstance(x, Formula) and x.value is None]
        subjects = {x.operands[0] if x.kind == "pieces" else affine(x)[0] for x in formulas}
        if len(subjects) == 1 and any(x.kind == "pieces" for x in formulas):
            return _by_pieces(apply, operands, subjects.pop())
        if all(map(_is_masked, formulas)) and _agree(formulas, 0):
            mask = formulas[0].operands[0]
            arms = ([x.operands[n] if x in formulas else x for x in operands] for n in (1, 2))
            return choose(mask, *(apply(*arm) for arm in arms))
        return operation(*(flat(x) if isinstance(x, Formula) else x for x in operands))

    return apply


def _is_masked(x: Formula) -> bool:
    """Whether it is a constant outside some condition, as a masked load is."""
    return x.kind == "choose" and x.operands[2].value is not None


def _agree(formulas: list[Formula], *operands: int) -> bool:
    return all(len({x.operands[n] for x in formulas}) == 1 for n in operands)


def _in_order(*operands: Formula) -> list[Formula]:
    """With a constant last."""
    return sorted(operands, key=lambda x: (x.value is not None, x.serial))


def _unscaled(x: Formula) -> tuple[Formula, Fraction]:
    return (x.operands[0], x.detail) if x.kind == "scale" else (x, Fraction(1))


@_pointwise
def add(a: Formula, b: Formula) -> Formula:
    a, b = _in_order(a, b)
    if a.value is not None:
        return real(a.value + b.detail)
    return a if b is ZERO else node("add", a, b)


@_pointwise
def multiply(a: Formula, b: Formula) -> Formula:
    a, b = _in_order(a, b)
    if a.value is not None:
        return real(a.value * b.detail)
    a, factor = _unscaled(a)
    if isinstance(b.value, Fraction):
        factor *= b.value
    else:
        b, other = _unscaled(b)
        a, factor = node("multiply", *_in_order(a, b)), factor * other
    return a if factor == 1 else node("scale", a, detail=factor) if factor else ZERO


@_pointwise
def inverse(x: Formula) -> Formula:
    if x.value is not None:
        return real(1 / x.value) if x.value else UNDEFINED
    x, factor = _unscaled(x)
    return node("inverse", x) * (1 / factor)


@_pointwise
def function(name: str, x: Formula) -> Formula:
    """exp, log, sqrt, erf, sin or cos."""
    if x.value is not None and (name, x.value) in _EXACT:
        return real(_EXACT[name, x.value])
    return node("function", x, detail=name)


@_pointwise
def maximum(a: Formula, b: Formula) -> Formula:
    a, b = _in_order(a, b)
    if a is b or (b.value is not None and a.nonnegative and b.value <= 0) or b.value == -math.inf:
        return a
    if b.value is None:
        return node("maximum", a, b)
    return _select(compare(operator.gt, a, b), a, b)


def minimum(a: Formula, b: Formula) -> Formula:
    return -maximum(-a, -b)


@cache
def choose(condition: Index, a: Formula, b: Formula) -> Formula:
    """`a` where a condition on indices holds, and otherwise `b`."""
    if condition.low == condition.high or a is b:
        return a if condition.low else b
    if len(subjects := {x.operands[0] for x in (a, b) if x.kind == "pieces"}) == 1:
        return _by_pieces(choose, (condition, a, b), subjects.pop())
    for n, arm in enumerate((a, b), 1):
        if arm.kind == "choose" and arm.operands[0] is condition:
            return choose(condition, *(arm.operands[n] if x is arm else x for x in (a, b)))
    return node("choose", condition, flat(a), flat(b))


def where(condition: Formula, a: Formula, b: Formula) -> Formula:
    """`a` where a condition on real numbers holds, and otherwise `b`."""
    if a.value is None and b.value is None:
        for tests, extreme in (("gt", "ge"), maximum), (("lt", "le"), minimum):
            if any(condition is compare(getattr(operator, test), a, b) for test in tests):
                return extreme(a, b)
    return _select(condition, a, b)


def _select(condition: Formula, a: Formula, b: Formula) -> Formula:
    if condition.value is not None:
        return a if condition.value else b
    if condition.kind == "pieces":
        return _by_pieces(_select, (condition, a, b), condition.operands[0])
    if condition.kind == "choose":
        mask, *arms = condition.operands
        return choose(mask, *(_select(arm, a, b) for arm in arms))
    return _mix(condition, flat(a), flat(b))


def _mix(weight: Formula, a: Formula, b: Formula) -> Formula:
    """`b + weight * (a - b)`, except that a side with no weight may be infinite or undefined."""
    if weight.value is not None:
        return a if weight is ONE else b if weight is ZERO else b + weight * (a - b)
    return a if a is b else node("mix", weight, a, b)


@_pointwise
def compare(test: Callable[[Any, Any], bool], a: Formula, b: Formula) -> Formula:
    if a.value is not None and b.value is not None:
        return real(test(a.value, b.value))
    if isinstance(a.value, float) or isinstance(b.value, float):
        x, bound = _in_order(a, b)
        if_finite = test(a.value or 0, b.value or 0)
        return _mix(node("is_infinite", x, detail=bound.value), real(test(0, 0)), real(if_finite))
    subject, slope, shift = affine(a - b)
    below, at, above = (real(test(0 if a is b else side * slope, 0)) for side in (-1, 0, 1))
    return _pieces(subject, [-shift / slope], [below, at, above])


def affine(x: Formula) -> tuple[Formula, Fraction, Fraction]:
    """(subject, slope, shift), such that x = slope * subject + shift."""
    if x.kind == "scale":
        subject, slope, shift = affine(x.operands[0])
        return subject, slope * x.detail, shift * x.detail
    if x.kind == "add" and isinstance(term := x.operands[1].value, Fraction):
        subject, slope, shift = affine(x.operands[0])
        return subject, slope, shift + term
    return x, Fraction(1), Fraction(0)


def probes(cuts: list[Fraction]) -> list[Fraction]:
    """A value in each interval, with each cut between them."""
    ends = [cuts[0] - 2 * abs(cuts[0]) - 2, *cuts, cuts[-1] + 2 * abs(cuts[-1]) + 2]
    return [x for low, high in itertools.pairwise(ends) for x in (low, (low + high) / 2)][1:]


def _pieces(subject: Formula, cuts: list[Fraction], branches: list[Formula]) -> Formula:
    kept = [n for n in range(len(cuts)) if len(set(branches[2 * n : 2 * n + 3])) > 1]
    if not kept:
        return branches[0]
    after = (branch for n in kept for branch in branches[2 * n + 1 : 2 * n + 3])
    return node("pieces", subject, branches[0], *after, detail=tuple(cuts[n] for n in kept))


def _by_pieces(
    operation: Callable[..., Formula], operands: tuple[Any, ...], subject: Formula
) -> Formula:
    def cuts_of(x: Any) -> tuple[Fraction, ...]:
        is_split = isinstance(x, Formula) and x.kind == "pieces" and x.operands[0] is subject
        return x.detail if is_split else ()

    def branch(x: Any, probe: Fraction) -> Any:
        if cuts := cuts_of(x):
            return x.operands[1 + bisect.bisect_left(cuts, probe) + bisect.bisect(cuts, probe)]
        return flat(x) if isinstance(x, Formula) else x

    cuts: list[Fraction] = []
    results = list(operands)
    # A branch can uncover new cuts, as the second half of a clamp does.
    while new := {cut for x in results for cut in cuts_of(x)}.difference(cuts):
        cuts = sorted(new.union(cuts))
        results = [operation(*(branch(x, probe) for x in operands)) for probe in probes(cuts)]
    return _pieces(subject, cuts, list(map(branch, results, probes(cuts))))


def _pieces_are_nonnegative(x: Formula) -> bool:
    subject, *branches = x.operands
    ends = [-math.inf, *(cut for cut in x.detail for _ in range(2)), math.inf]

    def holds(branch: Formula, low: Number, high: Number) -> bool:
        if branch.kind == "choose":
            return all(holds(arm, low, high) for arm in branch.operands[1:])
        base, slope, shift = affine(branch)
        rises_from_zero = base is subject and min(slope * low, slope * high) + shift >= 0
        return branch.nonnegative or rises_from_zero

    return all(map(holds, branches, ends, ends[1:]))


@cache
def flat(x: Formula) -> Formula:
    """With its pieces as a sum over steps, in which a cut that changes nothing cancels.

    A step is 0 below its cut, 1 above, and a half at it. A last term mends the value at each cut.
    """
    if x.kind != "pieces":
        return x
    subject, *branches = x.operands
    if all(map(_is_masked, branches)) and _agree(branches, 0, 2):
        mask, _, outside = branches[0].operands  # Which may be infinite, and must get no weight.
        inside = _pieces(subject, list(x.detail), [branch.operands[1] for branch in branches])
        return node("choose", mask, flat(inside), outside)
    changes = [n for n in range(len(x.detail)) if branches[2 * n] is not branches[2 * n + 2]]
    steps = [ONE, *(_step(subject - x.detail[n]) for n in changes), ZERO]
    between = [branches[0], *(branches[2 * n + 2] for n in changes)]
    weights = itertools.starmap(operator.sub, itertools.pairwise(steps))
    total = sum(map(_mix, weights, between, itertools.repeat(ZERO)), ZERO)
    for n, cut in enumerate(x.detail):
        sides = branches[2 * n : 2 * n + 3]
        pinned = [_pinned(side, subject, real(cut)) for side in sides]
        if len(set(pinned)) > 1:
            below, at, above = sides if UNDEFINED in pinned else pinned
            total += _mix(_is_zero(subject - cut), at - (below + above) / 2, ZERO)
    total.nonnegative |= x.nonnegative
    return total


def _step(x: Formula) -> Formula:
    return node("step", x) if x.value is None else real(Fraction((x.value > 0) + (x.value >= 0), 2))


def _is_zero(x: Formula) -> Formula:
    return node("is_zero", x) if x.value is None else real(x is ZERO)


@cache
def _pinned(x: Any, subject: Formula, value: Formula) -> Any:
    """What `x` is where the subject has that value."""
    if x is subject:
        return value
    if not isinstance(x, Formula) or x.serial < subject.serial or x.kind not in _REBUILD:
        return x
    operands = [_pinned(operand, subject, value) for operand in x.operands]
    return flat(_REBUILD[x.kind](*[x.detail] * (x.detail is not None), *operands))


_REBUILD: dict[Kind, Callable[..., Formula]] = {
    "add": add, "multiply": multiply, "scale": operator.mul, "inverse": inverse,
    "function": function, "maximum": maximum, "choose": choose, "mix": _mix, "step": _step,
    "is_zero": _is_zero,
}  # fmt: skip
