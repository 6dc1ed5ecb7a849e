"""Finds a few outputs that stand for all the rest.

An output's coordinates reach its formula only through indices. Two outputs are in one class if each
index is the same for both, except that every address into one input may move by one amount. The
second's formula is then the first's, on shifted inputs, so an identity for one holds for the other.

The `keys` are indices of the coordinates alone that must be equal for this to be so. NumPy groups
the coordinates by them.
"""

import math
from collections.abc import Hashable, Iterable
from functools import cache
from typing import NamedTuple

import networkx
import numpy as np

from farm.proofs import indices
from farm.proofs.evaluation import Axis, Frame, Integers, length
from farm.proofs.formulas import Formula, walk
from farm.proofs.indices import FALSE, Atom, Index, index, linear
from farm.proofs.outcomes import Unknown
from farm.proofs.solver import counterexample

_CHUNK, _SAMPLE = 2**18, 4099


class Classes(NamedTuple):
    axes: list[Axis]  # Each combination of their values is an output.
    is_complete: bool  # Otherwise they are a sample.


class _Parts(NamedTuple):
    """An index, as a function of the coordinates plus a rest that is the same across a class."""

    moving: Index
    low: int  # Of the rest.
    high: int


class _Keys:
    def __init__(self, coordinates: frozenset[Atom], domain: Index) -> None:
        self._coordinates, self._domain = coordinates, domain
        self._sizes = domain.free - coordinates  # The token count, if it is a symbol.
        self._first: dict[Hashable, Index] = {}
        self._of_atom = cache(self._parts_of_atom)
        self.found: set[Index] = set()

    def fix(self, a: Index) -> None:
        self._add(self._parts(a).moving)

    def shift(self, name: Hashable, address: Index) -> None:
        moving = self._parts(address).moving
        self._add(moving - self._first.setdefault(name, moving))

    def _add(self, key: Index) -> None:
        """A sum over unrelated coordinates is several keys, which keeps their axes apart."""
        for group in _groups(atom.free for atom, _ in key.terms):
            self.found.add(linear(term for term in key.terms if term[0].free <= group))

    def _parts(self, a: Index) -> _Parts:
        moving, fixed, low, high = FALSE, index(a.shift), 0, 0
        for atom, k in a.terms:
            if atom.free.isdisjoint(self._coordinates | self._sizes):
                fixed += atom.index * k
                continue
            part = self._of_atom(atom)
            moving += part.moving * k
            low += min(k * part.low, k * part.high)
            high += max(k * part.low, k * part.high)
        return _Parts(moving, low + fixed.low, high + fixed.high)

    def _parts_of_atom(self, atom: Atom) -> _Parts:
        is_condition = atom.kind in ("nonnegative", "all")
        if atom.free & self._sizes and atom.kind not in ("all", "choice"):
            if not is_condition or counterexample(self._domain, atom.index):
                raise Unknown("what it computes for one token depends on how many there are")
        elif atom.free <= self._coordinates and not is_condition:
            return _Parts(atom.index, 0, 0)
        elif atom.kind == "floor":
            (moving, low, high), divisor = self._parts(atom.operands[0]), atom.detail
            self._add(remainder := moving % divisor)
            low, high = (low + remainder.low) // divisor, (high + remainder.high) // divisor
            return _Parts(moving // divisor, low, high)
        elif atom.kind == "nonnegative":  # Beyond these ends it always holds, or never does.
            moving, low, high = self._parts(atom.operands[0])
            self._add(indices.minimum(indices.maximum(moving, index(-high - 1)), index(-low)))
        else:
            for operand in atom.operands:
                self.fix(operand)
        return _Parts(FALSE, atom.low, atom.high)


def _groups(sets: Iterable[frozenset[Atom]]) -> list[set[Atom]]:
    """The variables that the sets tie together."""
    groups = networkx.utils.UnionFind()
    for variables in sets:
        groups.union(*variables)
    return list(groups.to_sets())


def classes(formulas: list[Formula], at: Iterable[Index], domain: Index, most: int) -> Classes:
    """Of the outputs at the coordinates `at`, wherever `domain` holds.

    Coordinates that keys tie together are sampled if they have more than `most` combinations.
    """
    coordinates = indices.variables_of(at)
    keys = _Keys(coordinates, domain)
    for x in walk(*formulas):
        if x.kind == "input":
            keys.shift(x.detail, x.operands[0])
        elif x.kind in ("choose", "integer"):
            keys.fix(x.operands[0])
        elif x.kind == "gather":
            keys.fix(x.operands[1])
    axes: list[Axis] = [{atom: np.array([atom.high])} for atom in domain.free - coordinates]
    axes += [{atom: np.array([0])} for atom in coordinates - indices.variables_of(keys.found)]
    is_complete = True
    for group in _groups(key.free for key in keys.found):
        atoms = sorted(group, key=lambda atom: atom.serial)
        sizes = [atom.high + 1 for atom in atoms]
        own, count = [key for key in keys.found if key.free <= group], math.prod(sizes)
        chunks: Iterable[Integers]
        chunks = (np.arange(n, min(n + _CHUNK, count)) for n in range(0, count, _CHUNK))
        if count > most:
            is_complete, chunks = False, [np.linspace(0, count - 1, _SAMPLE, dtype=int)]
        points = np.concatenate([_one_of_each(own, atoms, chunk) for chunk in chunks])
        axes += _untied(atoms, _one_of_each(own, atoms, points) if count > _CHUNK else points)
    return Classes(sorted(axes, key=lambda axis: min(atom.serial for atom in axis)), is_complete)


def _axis(atoms: list[Atom], points: Integers) -> Axis:
    coordinates = np.unravel_index(points, [atom.high + 1 for atom in atoms])
    return dict(zip(atoms, coordinates, strict=True))


def _untied(atoms: list[Atom], points: Integers) -> list[Axis]:
    """An axis for each coordinate if that adds few outputs, as a row's sum is then made once."""
    tied = _axis(atoms, points)
    apart: list[Axis] = [{atom: np.unique(values)} for atom, values in tied.items()]
    return apart if math.prod(map(length, apart)) <= 4 * len(points) else [tied]


def _one_of_each(keys: list[Index], atoms: list[Atom], points: Integers) -> Integers:
    """The first point of each set on which all the keys agree."""
    axis, count = _axis(atoms, points), len(points)
    labels, firsts = np.zeros(count, np.int64), np.zeros(1, np.int64)
    for key in keys:
        values = np.broadcast_to(Frame(None, {}).along(axis).value(key).ravel(), count)
        if len(firsts) < count and (values != values[firsts][labels]).any():
            pairs = labels * count + np.unique(values, return_inverse=True)[1]
            _, firsts, labels = np.unique(pairs, return_index=True, return_inverse=True)
    return points[np.sort(firsts)]
