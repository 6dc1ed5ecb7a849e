"""Symbolic integers against Python's, at every point of small ranges."""

import itertools
import operator

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from farm.proofs import indices
from farm.proofs.evaluation import Frame
from farm.proofs.indices import TRUE, index, variable
from farm.proofs.outcomes import Unknown
from farm.proofs.solver import counterexample
from farm.proofs.writers import Writers

RANGES = (range(4), range(6), range(-3, 9))
VARIABLES = [variable(span[0], span[-1]) for span in RANGES]
GRID = np.array(list(itertools.product(*RANGES))).T
FRAME = Frame(None, {}).along({v.atom: row for v, row in zip(VARIABLES, GRID, strict=True)})
SMALL = st.sampled_from([1, 2, 3, 4, 6, 8, 12, 24])
# Each on indices, and on arrays.
BINARY = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (indices.minimum, np.minimum),
    (indices.bitwise_or, operator.or_),
    (operator.lt, lambda a, b: 1 * (a < b)),
    (lambda a, b: a.equals(b) | (a > 5), lambda a, b: 1 * ((a == b) | (a > 5))),
    (lambda a, b: indices.choice(a >= 2, b, a), lambda a, b: np.where(a >= 2, b, a)),
]
BY_A_CONSTANT = [
    (operator.mul, operator.mul),
    (operator.floordiv, operator.floordiv),
    (operator.mod, operator.mod),
    (lambda a, k: a * (2**6 // k + 1) // 2**6,) * 2,
    (lambda a, k: a * k + VARIABLES[0], lambda a, k: a * k + GRID[0]),
    (lambda a, k: indices.truncated(a, index(k)), lambda a, k: np.fix(a / k).astype(int)),
    (lambda a, k: indices.wrapped(a * k, 8), lambda a, k: (a * k).astype(np.int8).astype(int)),
]


def _both(functions, a, b):
    return tuple(f(x, y) for f, x, y in zip(functions, a, b, strict=True))


EXPRESSIONS = st.recursive(
    st.sampled_from(list(zip(VARIABLES, GRID, strict=True)))
    | st.integers(-7, 7).map(lambda n: (index(n), GRID[0] * 0 + n)),
    lambda inner: (
        st.builds(_both, st.sampled_from(BINARY), inner, inner)
        | st.builds(_both, st.sampled_from(BY_A_CONSTANT), inner, SMALL.map(lambda k: (k, k)))
    ),
    max_leaves=6,
)


def values(a):
    return np.broadcast_to(FRAME.value(a).ravel(), GRID.shape[1])


@given(EXPRESSIONS)
def test_an_index_has_the_value_of_its_expression_and_stays_in_its_bounds(pair):
    a, wanted = pair
    assert (values(a) == wanted).all()
    assert a.low <= wanted.min() and wanted.max() <= a.high


@given(EXPRESSIONS, EXPRESSIONS, EXPRESSIONS)
def test_a_counterexample_is_found_exactly_when_there_is_one(a, b, c):
    given_, claim = (a[0] >= 0) & (b[0] < 4), c[0] + a[0] >= b[0]
    broken = (a[1] >= 0) & (b[1] < 4) & (c[1] + a[1] < b[1])
    assume(all(atom.kind != "or" for atom in indices.atoms_in(given_, claim)))
    at = counterexample(given_, claim)
    assert bool(at) == broken.any()
    assert not at or (at(given_), at(claim)) == (1, 0)


@given(EXPRESSIONS, EXPRESSIONS)
def test_assuming_a_condition_changes_nothing_where_it_holds(a, b):
    holds = b[1] >= 1
    simpler = indices.assuming(b[0] >= 1, indices.choice(b[0] >= 1, a[0], b[0]) + (b[0] < 1))
    assert (values(simpler)[holds] == a[1][holds]).all()


def test_taking_an_offset_apart_and_putting_it_together_cancels():
    flat = variable(0, 999) * 128 + variable(0, 127)
    shape = (10**6, 62, 31)
    assert indices.ravel(indices.unravel(flat, shape), shape) is flat


@given(
    st.tuples(*[st.integers(-30, 30)] * 4),
    SMALL,
    st.integers(-3, 3),
    st.integers(0, 30),
    st.booleans(),
)
def test_every_writer_of_an_address_is_found_once(factors, radix, carry, limit, overlapping):
    def store(x, y, z):
        address = factors[0] * x + factors[1] * y + factors[2] * z + factors[3]
        return address + carry * ((x * 6 + y) // radix), x * 6 + y < limit

    try:
        writers = Writers(VARIABLES, *store(*VARIABLES), overlapping=overlapping)
    except Unknown:
        assume(False)
    addresses, live = store(*GRID)
    tried = np.arange(addresses.min() - 3, addresses.max() + 4)
    address = variable(int(tried[0]), int(tried[-1]))
    spare = writers.any_spare()
    points = np.array(list(itertools.product(tried, *(range(v.low, v.high + 1) for v in spare)))).T
    frame = Frame(None, {}).along({v.atom: row for v, row in zip([address, *spare], points)})  # noqa: B905
    exists, writer = writers.of(address, spare)
    rows = [np.broadcast_to(frame.value(a).ravel(), points[0].shape) for a in (exists, *writer)]
    found = np.array([points[0], *rows[1:]]).T[rows[0] == 1]
    assert sorted(map(tuple, found)) == sorted(map(tuple, np.array([addresses, *GRID]).T[live]))


def test_a_store_whose_digits_can_carry_has_no_single_writer():
    with pytest.raises(Unknown):
        Writers(VARIABLES[:2], VARIABLES[0] * 5 + VARIABLES[1], TRUE)
