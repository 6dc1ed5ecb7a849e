"""Formulas against float64, and which of them the finite field takes to be equal."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from farm.proofs import scalars
from farm.proofs.constants import Constants
from farm.proofs.equality import compare
from farm.proofs.evaluation import Frame
from farm.proofs.floats import Floats
from farm.proofs.folds import fold
from farm.proofs.formulas import choose, element, flat, real
from farm.proofs.indices import TRUE, variable
from farm.proofs.outcomes import Unknown
from farm.proofs.scalars import REAL, select

# Every pair of these, so that ties and cuts are met exactly.
STEPS = np.array([-3, -2, -1.5, -1, -0.25, 0, 0.5, 1, 1.25, 2, 3])
DATA = dict(zip("xy", (grid.ravel() for grid in np.meshgrid(STEPS, STEPS)), strict=True))
AT = variable(0, len(DATA["x"]) - 1)
X, Y = element("x", AT), element("y", AT)
exp, log, sqrt, absolute = (REAL[name] for name in ("exp", "log", "sqrt", "abs"))
maximum, minimum = REAL["maximum"], REAL["minimum"]
ZERO, ONE = real(0), real(1)


def where(test, a, b, yes, no):
    return select(scalars.compare(test, real(a), real(b)), real(yes), real(no))


def _choosing(test):
    return (
        lambda a, b: where(test, a, b, a, b * 2 + 1),
        lambda a, b: np.where(getattr(operator, test)(a, b), a, b * 2 + 1),
    )


# Each on formulas, and on arrays. All are exact in float64, so that ties stay ties.
OPERATIONS = [
    *((function,) * 2 for function in (operator.add, operator.sub, operator.mul)),
    (maximum, np.maximum),
    (minimum, np.minimum),
    (lambda a, b: absolute(a) - b, lambda a, b: abs(a) - b),
    (lambda a, b: choose(AT % 3 < 1, a, b), lambda a, b: np.where(np.arange(len(a)) % 3, b, a)),
    *map(_choosing, ("lt", "le", "gt", "ge", "eq", "ne")),
]
LEAVES = [(X, DATA["x"]), (Y, DATA["y"])] * 2
LEAVES += [(real(n), DATA["x"] * 0 + n) for n in (-1, 0, 0.5, 2)]
EXPRESSIONS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.builds(
        lambda functions, a, b: tuple(map(operator.call, functions, a, b)),
        st.sampled_from(OPERATIONS),
        inner,
        inner,
    ),
    max_leaves=5,
)


def in_float64(x):
    frame = Frame(Floats(lambda name, at: DATA[name][at]), {})
    values = frame.along({AT.atom: np.arange(AT.high + 1)}).value(flat(x))
    return np.broadcast_to(values.ravel(), AT.high + 1)


def are_proved_equal(a, b):
    return compare(flat(a), [flat(b)], [AT], TRUE, seconds=5) is True


@given(EXPRESSIONS)
def test_a_formula_has_the_value_of_its_expression_even_at_ties(pair):
    assert in_float64(pair[0]) == pytest.approx(pair[1], abs=1e-9)


@given(EXPRESSIONS, EXPRESSIONS, st.sampled_from(OPERATIONS), st.sampled_from(OPERATIONS))
def test_formulas_that_differ_in_float64_are_not_proved_equal(a, b, first, second):
    (x, one), (y, other) = (map(operator.call, functions, a, b) for functions in (first, second))
    assert np.allclose(one, other) or not are_proved_equal(x, y)


def row(combiner, term, count=8):
    return fold(combiner, count, lambda k: term(element("x", AT * 8 + k)))


def mean(term):
    return row("add", term) / 8


def literal(value, constants=Constants()):  # noqa: B008
    return real(constants.exact(value))


TOP = row("maximum", lambda x: x)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (REAL["tanh"](X), (exp(X * 2) - 1) / (exp(X * 2) + 1)),
        (REAL["sigmoid"](X), exp(X) / (exp(X) + 1)),
        (exp(X), REAL["exp2"](X * literal(float(np.float32(math.log2(math.e)))))),
        (X / literal(math.sqrt(2)), X * literal(float(np.float32(math.sqrt(0.5))))),
        (exp(X - TOP) / row("add", lambda x: exp(x - TOP)), exp(X) / row("add", exp)),
        (
            mean(lambda x: (d := x - mean(lambda x: x)) * d),
            mean(lambda x: x * x) - (m := mean(lambda x: x)) * m,
        ),
        (REAL["clamp"](X, -ONE, ONE), where("lt", X, -1, -1, where("ge", X, 1, 1, X))),
        (
            REAL["clamp"](X / 6 + Fraction(1, 2), ZERO, ONE),
            minimum(maximum(X + 3, ZERO), real(6)) / 6,
        ),
        (where("gt", X, 0, X, X / 8), where("ge", X, 0, X, X / 8)),
        (maximum(maximum(X, Y), TOP), maximum(X, maximum(TOP, Y))),
        (minimum(minimum(X, Y), TOP), where("lt", X, minimum(TOP, Y), X, minimum(TOP, Y))),
        (
            row("maximum", absolute),
            fold("maximum", 16, lambda k: absolute(choose(k < 8, element("x", AT * 8 + k), ZERO))),
        ),
    ],
)
def test_identities_that_kernels_rely_on(a, b):
    assert are_proved_equal(a, b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (maximum(X, ZERO), REAL["clamp"](X, ZERO, real(65504))),
        (X, where("eq", X, 1234, 0, X)),
        (X, where("gt", X, 1234, where("lt", X, 1235, 0, X), X)),
        (where("gt", X, 0, 1, 0), where("ge", X, 0, 1, 0)),
        (maximum(X, ZERO), where("gt", element("x", AT + 1), 0, X, 0)),
        (X, choose(AT.equals(77), Y, X)),
        (X, element("x", AT - AT // 100)),
        (TOP, row("maximum", lambda x: x, count=7)),
        (TOP, maximum(TOP, ZERO)),
        (TOP, fold("maximum", 16, lambda k: choose(k < 8, element("x", AT * 8 + k), ZERO))),
        (sqrt(X * X), X),
        (X / sqrt(Y), X / sqrt(Y + literal(1e-12))),
        (X * literal(0.1), X * literal(0.1000001)),
        (exp(X * Y), exp(X) * exp(Y)),
    ],
)
def test_near_identities_are_not_proved(a, b):
    assert not are_proved_equal(a, b)


def test_an_output_that_may_be_undefined_is_not_proved():
    minus_infinity = choose(AT < 5, real(-math.inf), X)
    with pytest.raises(Unknown, match="infinite or undefined"):
        are_proved_equal(ZERO, minus_infinity - minus_infinity)


def test_outputs_too_many_for_the_time_are_only_sampled():
    column = variable(0, 10**5)
    total = fold("add", 10**3, lambda k: element("x", column * k))
    assert compare(total * 2, [total + total], [column], TRUE, seconds=0.03) is False
