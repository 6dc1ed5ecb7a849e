"""A kernel's loads, stores and meetings, each by any program and in any iteration."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from typing import Any, Self

from farm.proofs import indices, scalars, ttir
from farm.proofs.formulas import Formula
from farm.proofs.indices import FALSE, Index, all_of, variable
from farm.proofs.loops import Iteration, Scope
from farm.proofs.outcomes import Fault, Unknown
from farm.proofs.program import LOADS, MEETINGS, STORES, Program
from farm.proofs.solver import counterexample

GRID_AXES = 3  # A CUDA thread's ids are its block's, and then its own.


@dataclass(frozen=True, eq=False)
class Event:
    op: ttir.Op
    ids: tuple[Index, ...]
    counters: tuple[Index, ...]
    live: Index  # Whether it happens.
    depends_on_values: bool  # Then `live` only says that it may happen.
    lanes: tuple[Index, ...] = ()
    buffer: int = 0  # A meeting has no buffer or address.
    address: Index = FALSE

    @property
    def is_store(self) -> bool:
        return self.op.name in STORES

    @property
    def is_atomic(self) -> bool:
        return self.op.name == "tt.atomic_rmw"

    @property
    def verb(self) -> str:
        return "writes" if self.is_store else "reads"

    @property
    def block(self) -> tuple[Index, ...]:
        return self.ids[:GRID_AXES]

    @property
    def variables(self) -> list[Index]:
        return [*self.ids, *self.counters, *self.lanes]

    @property
    def scope(self) -> Scope:
        return tuple(map(Iteration, self.counters))

    def at(self, values: Sequence[Index], live: Index, address: Index) -> Self:
        """With these in place of its variables."""
        loops, lanes = len(self.ids), len(self.ids) + len(self.counters)
        ids, counters, at = map(tuple, (values[:loops], values[loops:lanes], values[lanes:]))
        return replace(self, ids=ids, counters=counters, lanes=at, live=live, address=address)

    def another(self, keeping: Sequence[Index] = ()) -> Self:
        """Any other time that the same op runs, with these variables the same."""
        values = [v if v in keeping else variable(v.low, v.high) for v in self.variables]
        put = indices.substitution(indices.binding(self.variables, values))
        return self.at(values, put(self.live), put(self.address))

    def check_alignment(self, byte: Index, least: int = 1) -> None:
        """The first element of a vector says how wide the whole access is."""
        width = int(self.op.attribute("alignment") or least)
        if counterexample(self.live, (byte % width).equals(0)):
            raise Unknown(f"{self.op.place} has an address that is no multiple of {width} bytes")


def moved(op: ttir.Op) -> ttir.Value:
    """What a load gives, or a store takes."""
    return op.results[0] if op.name in LOADS else op.operands[-1 if "descriptor" in op.name else 1]


def common_loops(a: ttir.Op, b: ttir.Op) -> int:
    pairs = zip(a.block.loops, b.block.loops, strict=False)
    return len(list(takewhile(lambda pair: pair[0] is pair[1], pairs)))


def outcome(*events: Event) -> type[Exception]:
    """Of a mistake that these make, if they happen."""
    return Unknown if any(event.depends_on_values for event in events) else Fault


def same(a: Sequence[Index], b: Sequence[Index]) -> Index:
    return all_of(map(Index.equals, a, b))


class Events:
    """They all have the same variables for the program, and for each loop that they share."""

    def __init__(
        self, ops: list[ttir.Op], grid: tuple[Index, ...], program: Callable[[Any], Program]
    ) -> None:
        self.ops = [op for op in ops if op.name in LOADS + STORES + MEETINGS]
        self._ids = tuple(variable(0, size.high - 1) for size in grid)
        self._program, self._launched = program(self._ids), indices.within(self._ids, grid)
        self._lane = cache(lambda axis, size: variable(0, size - 1))
        self._scope, self._event = cache(self._scope_of), cache(self._event_of)
        self._begun: set[ttir.Op] = set()

    def of(self, wanted: Callable[[ttir.Op], bool]) -> list[Event]:
        """In the order of the text, less those that never happen."""
        return [event for op in self.ops if wanted(op) and (event := self._event(op))]

    def _scope_of(self, loops: tuple[ttir.Op, ...]) -> Scope | None:
        """None inside a loop that no program reaches."""
        if not loops:
            return ()
        loop, outer = loops[-1], self._scope(loops[:-1])
        if outer is None or self._program.reaches(loop.block, outer) is FALSE:
            return None
        most = self._program.loop(loop, outer).count.high - (loop.name == "scf.for")
        return (*outer, Iteration(variable(0, most)))

    def _event_of(self, op: ttir.Op) -> Event | None:
        if op in self._begun:
            raise Unknown(f"whether and where {op.place} stores depends on what it stored before")
        self._begun.add(op)
        if (scope := self._scope(op.block.loops)) is None:
            return None
        shape = () if op.name in MEETINGS else moved(op).type.shape
        lanes = tuple(map(self._lane, range(len(shape)), shape))
        is_made = self._program.makes(op, lanes, scope)
        if (live := self._launched & scalars.may_hold(is_made)) is FALSE:
            return None
        counters = tuple(iteration.counter for iteration in scope)
        event = Event(op, self._ids, counters, live, isinstance(is_made, Formula), lanes)
        if op.name in MEETINGS:
            return event
        pointer = self._program.address(op, lanes, scope)
        return replace(event, buffer=pointer.buffer, address=pointer.offset)
