"""Which program, iteration and lane of a store writes a given address.

A store's address is turned into a number whose digits are variables. If no digit can carry into the
next, then an address has one writer, and dividing finds it.
"""

import math
from collections.abc import Sequence

from farm.proofs.indices import (
    FALSE,
    TRUE,
    Atom,
    Index,
    assuming,
    atoms_in,
    binding,
    conjuncts,
    index,
    linear,
    substitution,
    variable,
    variables_of,
)
from farm.proofs.outcomes import Unknown
from farm.proofs.solver import counterexample, example

_MOST_SPLITS = 12
_IRREGULAR = "the prover cannot tell which program writes an address"


class Writers:
    """`spare` lists the variables that the address leaves open. Each value of them is a writer.

    The `given` variables are not solved for: whoever asks says what they are.
    """

    def __init__(
        self,
        variables: Sequence[Index],
        address: Index,
        live: Index,
        *,
        overlapping: bool = False,
        given: Sequence[Index] = (),
    ) -> None:
        self._variables, self._address, self._live = list(variables), assuming(live, address), live
        self._given, self._own = given, set(variables_of(variables) - variables_of(given))
        self._narrow()
        for _ in range(_MOST_SPLITS):
            if not self._split():
                break
        digits = self._digits_of(self._address)
        if overlapping:
            digits = self._most_without_carries(digits)
        elif self._may_carry(digits):
            raise Unknown(_IRREGULAR)
        self._digits = digits
        if not overlapping:
            self._pin()
        self.spare = self._spare()

    def of(
        self, address: Index, spare: Sequence[Index], given: Sequence[Index] = ()
    ) -> tuple[Index, list[Index]]:
        """Whether the address has a writer with these spare values, and that writer's variables."""
        values = dict(zip(self.spare, spare, strict=True)) | binding(self._given, given)
        exists, digits = _solve(
            self._digits, address - substitution(values)(self._address - self._digits)
        )
        put = substitution(values | digits)
        return exists & put(self._live), list(map(put, self._variables))

    def any_spare(self) -> list[Index]:
        return [variable(atom.low, atom.high) for atom in self.spare]

    def _spare(self) -> list[Atom]:
        return sorted(self._own - self._digits.free, key=lambda atom: atom.serial)

    def _pin(self) -> None:
        """Gives each spare variable its value, if only one is live, as in `if lane == 0`."""
        for atom in self._spare():
            if atom in self._live.free and (at := example(self._live)):
                value = index(at(atom.index))
                if not counterexample(self._live, atom.index.equals(value)):
                    self._change({atom: value}, [])

    def _change(self, values: dict[Atom, Index], new: list[Index], condition: Index = TRUE) -> None:
        put = substitution(values)
        self._variables = list(map(put, self._variables))
        self._address, self._live = put(self._address), put(self._live) & condition
        self._own = self._own.difference(values).union(*(part.free for part in new))

    def _narrow(self) -> None:
        """Drops the values of a variable that are never live, as in `if pid == 0`."""
        for part in conjuncts(self._live):
            if not (part.atom and part.atom.kind == "nonnegative"):
                continue
            [gap] = part.atom.operands
            for atom, k in gap.terms:
                room = (gap - atom.index * k).high
                low = max(atom.low, -(room // k)) if k > 0 else atom.low
                high = min(atom.high, room // -k) if k < 0 else atom.high
                if atom in self._own and high - low < atom.high - atom.low:
                    narrower = variable(0, high - low)
                    self._change({atom: narrower + low}, [narrower], index(low <= high))
                    self._narrow()
                    return

    def _split(self) -> bool:
        """Makes variables of a quotient and its remainder. False if the address has none."""
        floors = [
            atom
            for atom in atoms_in(self._address)
            if atom.kind == "floor" and atom.free & self._own
        ]
        if not floors:
            return False
        floor = min(floors, key=lambda atom: (atom.depth, -atom.detail))
        dividend = floor.operands[0]
        if self._may_carry(digits := self._digits_of(dividend)):
            raise Unknown(_IRREGULAR)
        quotient, remainder = variable(0, floor.high - floor.low), variable(0, floor.detail - 1)
        value = (quotient + floor.low) * floor.detail + remainder
        exists, values = _solve(digits, value - (dividend - digits))
        self._change(values, [quotient, remainder], exists)
        self._narrow()
        return True

    def _digits_of(self, number: Index) -> Index:
        digits = linear(term for term in number.terms if term[0] in self._own)
        if (number - digits).free & self._own:
            raise Unknown(_IRREGULAR)
        return digits

    def _may_carry(self, digits: Index) -> bool:
        lower = FALSE
        for atom, k in sorted(digits.terms, key=lambda term: abs(term[1])):
            if counterexample(self._live, lower < abs(k)):
                return True
            lower += _distance(atom, k) * abs(k)
        return False

    def _most_without_carries(self, digits: Index) -> Index:
        """For atomics, which may overlap. The widest variables are kept, so that few are spare."""
        if not self._may_carry(digits):
            return digits
        kept = FALSE
        for term in sorted(digits.terms, key=lambda term: term[0].low - term[0].high):
            if not self._may_carry(kept + linear([term])):
                kept += linear([term])
        return kept


def _distance(atom: Atom, k: int) -> Index:
    """From the end of its range at which it adds least to the number."""
    return atom.index - atom.low if k > 0 else atom.high - atom.index


def _solve(digits: Index, value: Index) -> tuple[Index, dict[Atom, Index]]:
    """Whether the digits can make that value, and what each then is."""
    rest, exists, values = value - digits.low, TRUE, {}
    lower = digits.high - digits.low  # The most that the digits still to come can add.
    unit = math.gcd(*(k for _, k in digits.terms))
    for atom, k in sorted(digits.terms, key=lambda term: -abs(term[1])):
        lower -= abs(k) * (atom.high - atom.low)
        slack = -rest.shift % abs(k)  # If it cannot carry, adding it makes the quotient simpler.
        distance = (rest + slack * (slack < max(unit, abs(k) - lower))) // abs(k)
        rest -= distance * abs(k)
        exists &= (distance >= 0) & (distance <= atom.high - atom.low)
        values[atom] = distance + atom.low if k > 0 else atom.high - distance
    return exists & rest.equals(0), values
