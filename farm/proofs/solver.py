"""Decides conditions on indices: by their bounds where those suffice, and otherwise by z3."""

from collections.abc import Callable
from functools import cache
from typing import Any

import z3

from farm.proofs.indices import FALSE, Atom, Index, assuming, atoms_in, conjuncts
from farm.proofs.outcomes import Unknown

MEMORY_MIB = 1024
# z3's two arithmetic solvers stall on different problems. Steps repeat, where seconds would not.
_ATTEMPTS = ((6, 200_000), (2, 1_000_000), (6, 3_000_000))
Example = Callable[[Index], int]  # The value of any index, at one point.


def counterexample(given: Index, claim: Index) -> Example | None:
    """A point at which `given` holds and `claim` does not, if there is one."""
    facts = [gap for part in conjuncts(given) if (gap := _gap(part)) is not None]
    for part in conjuncts(assuming(given, claim)):
        if given is FALSE or part.low or ((gap := _gap(part)) is not None and _follows(gap, facts)):
            continue
        if found := example(given & ~part):
            return found
    return None


def _gap(condition: Index) -> Index | None:
    """What an inequality says is not negative."""
    atom = condition.atom
    return atom.operands[0] if atom and atom.kind == "nonnegative" else None


def _follows(goal: Index, facts: list[Index]) -> bool:
    """Whether it is a sum of multiples of the facts, and of something that is never negative."""
    for _ in range(len(facts) + 1):
        factors = dict(goal.terms)
        rests = [
            goal - fact * times
            for fact in facts
            for times in {factors.get(atom, 0) // k for atom, k in fact.terms}
            if times > 0
        ]
        goal = max([goal, *rests], key=lambda rest: rest.low)
        if goal.low >= 0:
            return True
    return False


def example(condition: Index) -> Example | None:
    """A point at which the condition holds, if there is one."""
    if condition is FALSE:
        return None
    z3.set_param("memory_max_size", MEMORY_MIB)
    atoms = [atom for atom in atoms_in(condition) if atom.kind in ("variable", "lookup", "or")]
    ranges = [z3.And(atom.low <= _atom(atom), _atom(atom) <= atom.high) for atom in atoms]
    for arithmetic, steps in _ATTEMPTS:
        solver = z3.SimpleSolver()
        solver.set("arith.solver", arithmetic, "rlimit", steps)
        solver.add(_truth(condition), *ranges)
        if (answer := solver.check()) == z3.unsat:
            return None
        if answer == z3.sat:
            if any(atom.kind != "variable" for atom in atoms):  # Only their ranges are modelled.
                raise Unknown("it depends on the values of integer inputs, or on single bits")
            model = solver.model()
            return lambda a: model.eval(_integer(a), model_completion=True).as_long()
    raise Unknown("z3 could not decide a condition on its indices")


@cache
def _integer(a: Index) -> Any:
    return z3.Sum(z3.IntVal(a.shift), *(_atom(atom) * k for atom, k in a.terms))


@cache
def _truth(condition: Index) -> Any:
    if (gap := _gap(condition)) is not None:
        return _integer(gap) >= 0
    if len(parts := conjuncts(condition)) > 1:
        return z3.And(*map(_truth, parts))
    if len(conjuncts(~condition)) > 1:
        return z3.Not(_truth(~condition))
    return _integer(condition) == 1


@cache
def _atom(atom: Atom) -> Any:
    if atom.kind in ("nonnegative", "all"):
        return z3.If(_truth(atom.index), 1, 0)
    operands = list(map(_integer, atom.operands))
    match atom.kind:
        case "floor":
            return operands[0] / atom.detail
        case "quotient":
            return operands[0] / operands[1]
        case "product":
            return operands[0] * operands[1]
        case "minimum":
            return z3.If(operands[0] < operands[1], *operands)
        case "choice":
            return z3.If(_truth(atom.operands[0]), *operands[1:])
        case "lookup":
            return z3.Function(f"table{atom.detail}", z3.IntSort(), z3.IntSort())(*operands)
    return z3.Int(f"v{atom.serial}")
