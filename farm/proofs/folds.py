"""Formulas that bind a variable: reductions, recurrences and the values of other threads."""

import math
from collections.abc import Callable
from typing import Literal

from farm.proofs import formulas, indices
from farm.proofs.formulas import ONE, ZERO, Formula, choose, flat, node, real
from farm.proofs.indices import Atom, Index

Combiner = Literal["add", "multiply", "maximum"]
IDENTITIES: dict[Combiner, Formula] = {"add": ZERO, "multiply": ONE, "maximum": real(-math.inf)}


def combine(combiner: Combiner, a: Formula, b: Formula) -> Formula:
    return getattr(formulas, combiner)(a, b)


def fold(combiner: Combiner, count: Index | int, term: Callable[[Index], Formula]) -> Formula:
    """The terms from 0 to below `count`, combined."""
    counter = indices.variable(0, indices.index(count).high - 1)
    return fold_over(
        combiner, counter, choose(counter < count, term(counter), IDENTITIES[combiner])
    )


def fold_over(combiner: Combiner, counter: Index, term: Formula) -> Formula:
    if counter.atom not in term.free and (combiner != "multiply" or not counter.atom):
        return term * (counter.high + 1) if combiner == "add" else term
    return node("fold", flat(term), detail=(combiner, counter.atom))


def state() -> Formula:
    """A new name for what a loop carries."""
    return node("state", detail=Atom("variable", (), None, 0, 0))


def recurrence(counter: Index, states: dict[Formula, tuple[Formula, Formula]]) -> Formula:
    """The first state after the loop. Each has a value to start from, and its next value."""
    starts, updates = zip(*states.values(), strict=True)
    detail = (counter.high + 1, counter.atom, *(name.detail for name in states))
    return node("recurrence", *map(flat, starts + updates), detail=detail)


def gather(term: Formula, variable: Index, position: Index) -> Formula:
    """What `term` is where the variable equals `position`, if that is within its range.

    The term is evaluated once for each value of the variable. Substituting instead would double a
    formula at each level of a tree of threads.
    """
    if variable.atom not in term.free:
        return term
    return node("gather", flat(term), position, detail=variable.atom)
