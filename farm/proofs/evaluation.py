"""Evaluates indices and formulas with NumPy, at many points at once.

Each variable has an axis of its own, and a value has only the axes of the variables that it uses.
So a row's sum is computed once, however many of the row's outputs need it.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import reduce
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from farm.proofs.formulas import Formula, Number
from farm.proofs.indices import Atom, Index, Kind, worked_out
from farm.proofs.outcomes import Unknown

Integers = NDArray[np.int64]
Axis = Mapping[Atom, Integers]  # Variables that vary together, with their values.
AXES = 16
CHUNK = 2**15  # Elements, so that temporary arrays stay in the cache.
_TABLE_KEY = 0x243F6A8885A308D3


class Numbers(Protocol):
    """What stands for real numbers. `apply` takes a formula's kind, and its operands' values."""

    def constant(self, value: Number) -> Any: ...

    def input(self, name: Hashable, addresses: Integers) -> Any: ...

    def apply(self, x: Formula, *operands: Any) -> Any: ...

    def fold(self, x: Formula, terms: Any, axis: int, count: int) -> Any:
        """`terms` may have a size of 1 along the axis, and then stands for `count` equal terms."""

    def merge(self, x: Formula, a: Any, b: Any) -> Any:
        """Two parts of a fold."""

    def take(self, table: Any, axis: int, positions: Integers) -> Any:
        """As `taken` does."""


def scrambled(values: Integers, key: int) -> Integers:
    """63 bits that look random for each value, by SplitMix64's finaliser."""
    z = values.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z ^= z >> np.uint64(shift)
        z *= np.uint64(factor)
    z ^= z >> np.uint64(31)
    return (z >> np.uint64(1)).view(np.int64)


def scalar(value: Any) -> Any:
    return np.full((1,) * AXES, value)


class Frame:
    """Gives some variables values. It keeps each value that uses them and no inner frame's."""

    def __init__(
        self,
        numbers: Numbers | None,
        values: Mapping[Atom, Any],
        outer: "Frame | None" = None,
        size: int = 1,
    ) -> None:
        self._numbers: Any = numbers
        self._outer, self._bound, self._size = outer, frozenset(values), size
        self._axis: int = outer._axis if outer else -1
        self._known: dict[Any, Any] = dict(values)
        self._tables: dict[Atom, Frame] = {}  # In which a gather's variable has all its values.

    def along(self, axis: Axis) -> "Frame":
        """An inner frame, in which these variables vary along a new axis."""
        if self._axis + 1 == AXES:
            raise Unknown("its reductions are nested too deeply")
        shape = [-1 if n == self._axis + 1 else 1 for n in range(AXES)]
        values = {atom: values.reshape(shape) for atom, values in axis.items()}
        inner = Frame(self._numbers, values, self, length(axis))
        inner._axis += 1
        return inner

    def chunks(self, axes: list[Axis]) -> Iterator["Frame"]:
        """Frames that together cover every combination of the axes' values."""
        if not axes:
            yield self
            return
        first, *inner = axes
        step = max(1, CHUNK // math.prod(map(length, inner)))
        for start in range(0, length(first), step):
            part = {atom: values[start : start + step] for atom, values in first.items()}
            yield from self.along(part).chunks(inner)

    def value(self, x: Any) -> Any:
        """Of an atom, an index or a formula."""
        frame = self._innermost_with(x.free)
        if x not in frame._known:
            frame._known[x] = frame._work_out(x)
        return frame._known[x]

    def _innermost_with(self, variables: frozenset[Atom]) -> "Frame":
        frame = self
        while frame._outer and frame._bound.isdisjoint(variables):
            frame = frame._outer
        return frame

    def _work_out(self, x: Any) -> Any:
        if isinstance(x, Index):
            parts = [self.value(atom) * k if k != 1 else self.value(atom) for atom, k in x.terms]
            return reduce(np.add, sorted(parts, key=np.size), scalar(x.shift))
        if isinstance(x, Atom):
            return worked_out(x, list(map(self.value, x.operands)), _ON_ARRAYS)
        match x.kind:
            case "constant":
                return self._numbers.constant(x.value)
            case "input":
                return self._numbers.input(x.detail, self.value(x.operands[0]))
            case "state":
                return self._known[x.detail]
            case "fold":
                return self._fold(x)
            case "recurrence":
                return self._recurrence(x)
            case "gather":
                return self._gather(x.detail, *x.operands)
            case "choose" if (holds := self.value(x.operands[0])).all() or not holds.any():
                return self.value(x.operands[1 if holds.all() else 2])
        return self._numbers.apply(x, *[self.value(operand) for operand in x.operands])

    def _fold(self, x: Formula) -> Any:
        counter, total = x.detail[1], None
        step = max(1, 4 * CHUNK // self._size_of(x))
        for start in range(0, counter.high + 1, step):
            counters = np.arange(start, min(start + step, counter.high + 1))
            inner = self.along({counter: counters})
            part = self._numbers.fold(x, inner.value(x.operands[0]), inner._axis, len(counters))
            total = part if total is None else self._numbers.merge(x, total, part)
        return total

    def _recurrence(self, x: Formula) -> Any:
        count, counter, *names = x.detail
        states = list(map(self.value, x.operands[: len(names)]))
        for step in range(count):
            values = {counter: scalar(step), **dict(zip(names, states, strict=True))}
            inner = Frame(self._numbers, values, self)
            states = list(map(inner.value, x.operands[len(names) :]))
        return states[0]

    def _gather(self, variable: Atom, term: Formula, position: Index) -> Any:
        home = self._innermost_with(term.free - {variable})
        if variable not in home._tables:
            home._tables[variable] = home.along({variable: np.arange(variable.high + 1)})
        inner = home._tables[variable]
        return self._numbers.take(inner.value(term), inner._axis, self.value(position))

    def _size_of(self, x: Formula) -> int:
        if not self._outer:
            return self._size
        return self._outer._size_of(x) * (self._size if self._bound & x.free else 1)


def length(axis: Axis) -> int:
    return len(next(iter(axis.values())))


def _drawn(table: int, address: Integers, low: int, high: int) -> Integers:
    return scrambled(address, _TABLE_KEY * (table + 1)) % (high - low + 1) + low


_ON_ARRAYS: dict[Kind, Callable[..., Integers]] = {
    "minimum": np.minimum,
    "or": np.bitwise_or,
    "choice": np.where,
    "lookup": _drawn,
    "nonnegative": lambda a: (a >= 0).astype(np.int64),
    "all": lambda *parts: reduce(np.bitwise_and, sorted(parts, key=np.size)),
}


def taken(table: Any, axis: int, positions: Integers) -> Any:
    """Its entries along one axis. `positions` may use that axis for another variable."""
    where = list(np.indices(table.shape, sparse=True))
    where[axis] = positions.clip(0, table.shape[axis] - 1)
    return table[tuple(where)]
