"""Operations on one element, which Triton's IR and ATen share. An integer is an `Index`."""

import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce
from typing import Any

from farm.proofs import folds, formulas, indices
from farm.proofs.constants import LOG2_E
from farm.proofs.formulas import ONE, ZERO, Formula, function, inverse, maximum, minimum, real
from farm.proofs.indices import Index
from farm.proofs.outcomes import Unknown

Value = Formula | Index
_MAX_POWER = 16
exp, log, sqrt = (partial(function, name) for name in ("exp", "log", "sqrt"))


def integer(x: Any) -> Index:
    if not isinstance(x, Index):
        raise Unknown("an integer depends on floating-point values")
    return x


def compare(test: str, a: Value, b: Value) -> Value:
    """By "lt", "le", "gt", "ge", "eq" or "ne"."""
    if not (isinstance(a, Index) and isinstance(b, Index)):
        return formulas.compare(getattr(operator, test), real(a), real(b))
    if test in ("eq", "ne"):
        return a.equals(b) if test == "eq" else ~a.equals(b)
    return getattr(operator, test)(a, b)


def select(condition: Value, a: Value, b: Value) -> Value:
    if isinstance(condition, Formula):
        return formulas.where(condition, real(a), real(b))
    if isinstance(a, Index) and isinstance(b, Index):
        return indices.choice(condition, a, b)
    return formulas.choose(condition, real(a), real(b))


def both(a: Value, b: Value) -> Value:
    if isinstance(a, Index) and isinstance(b, Index):
        return a & b
    return select(b, a, ZERO) if isinstance(b, Index) else select(a, b, ZERO)


def negation(a: Value) -> Value:
    return ~a if isinstance(a, Index) else 1 - a


def either(a: Value, b: Value) -> Value:
    return negation(both(negation(a), negation(b)))


def may_hold(condition: Value) -> Index:
    """A condition on indices alone, which is true wherever this one is."""
    if isinstance(condition, Index):
        return condition
    if condition.kind == "pieces":
        return reduce(operator.or_, dict.fromkeys(map(may_hold, condition.operands[1:])))
    if condition.kind == "choose":
        return indices.choice(condition.operands[0], *map(may_hold, condition.operands[1:]))
    return indices.index(condition is not ZERO)


def sigmoid(x: Formula) -> Formula:
    return inverse(1 + exp(-x))


def power(x: Formula, exponent: Formula) -> Formula:
    if not isinstance(n := exponent.value, Fraction):
        raise Unknown("a power's exponent is not a constant")
    if n.denominator > 2 or abs(n) > _MAX_POWER:
        if n.denominator == 1:
            raise Unknown(f"a power of {n}")
        return exp(log(x) * n)
    whole = reduce(operator.mul, [x] * int(abs(n)), ONE if n.denominator == 1 else sqrt(x))
    return whole if n >= 0 else inverse(whole)


# By the names that ATen, MLIR's math dialect and libdevice all use.
REAL: dict[str, Callable[..., Formula]] = {
    **{name: partial(function, name) for name in ("exp", "log", "sqrt", "erf", "sin", "cos")},
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "fma": lambda a, b, c: a * b + c,
    "reciprocal": inverse,
    "pow": power,
    "maximum": maximum,
    "minimum": minimum,
    "clamp": lambda x, low, high: minimum(maximum(x, low), high),
    "relu": lambda x: maximum(x, ZERO),
    "abs": lambda x: formulas.where(formulas.compare(operator.lt, x, ZERO), -x, x),
    "rsqrt": lambda x: inverse(sqrt(x)),
    "exp2": lambda x: exp(x / LOG2_E),
    "log2": lambda x: log(x) * LOG2_E,
    "expm1": lambda x: exp(x) - 1,
    "log1p": lambda x: log(x + 1),
    "sigmoid": sigmoid,
    "tanh": lambda x: 2 * sigmoid(2 * x) - 1,
}
INTEGER: dict[str, Callable[..., Index]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "maximum": indices.maximum,
    "minimum": indices.minimum,
    "clamp": lambda x, low, high: indices.minimum(indices.maximum(x, low), high),
    "abs": lambda x: indices.maximum(x, -x),
}


def reduction(name: str, count: Index | int, term: Callable[[Index], Value]) -> Formula:
    """By "add", "mul", "maximum" or "minimum"."""
    if name == "minimum":
        return -folds.fold("maximum", count, lambda r: -real(term(r)))
    combiners: dict[str, folds.Combiner] = {"add": "add", "mul": "multiply"}
    return folds.fold(combiners.get(name, "maximum"), count, lambda r: real(term(r)))
