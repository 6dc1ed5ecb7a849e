"""The threads of a CUDA block: what they take from one another, and when they meet.

Every thread of a block must reach each barrier, and every lane of a warp each shuffle. If nothing
races between barriers, any schedule then does what running all the threads in lockstep would.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from farm.proofs import indices, scalars, ttir
from farm.proofs.events import GRID_AXES, Event, common_loops, same
from farm.proofs.folds import gather
from farm.proofs.formulas import node, real
from farm.proofs.indices import FALSE, TRUE, Index, ravel, unravel, variable
from farm.proofs.loops import Iteration, Scope
from farm.proofs.outcomes import Unknown
from farm.proofs.program import LOADS, Program
from farm.proofs.scalars import Value, integer
from farm.proofs.solver import counterexample
from farm.ptx.block import WARP

_ABSENT = node("undefined", detail="a lane that takes no part in a shuffle")


class Threads:
    def __init__(
        self, ops: list[ttir.Op], grid: tuple[Index, ...], program: Callable[[Any], Program]
    ) -> None:
        self.program, self._shape = program, tuple(map(int, grid[GRID_AXES:]))[::-1]
        self.count = math.prod(self._shape)
        self._any = cache(lambda _: variable(0, self.count - 1))
        self._begun: set[ttir.Value] = set()
        self._mixed: set[ttir.Value] = set()  # What is made from other threads' values.
        for op in ops:
            takes = op.name == ttir.SHUFFLE or (op.name in LOADS and op.is_shared)
            if takes or not self._mixed.isdisjoint(op.operands):
                self._mixed.update(op.results)

    def number(self, ids: Sequence[Index]) -> Index:
        """In its block."""
        return ravel(ids[GRID_AXES:][::-1], self._shape)

    def value(self, value: ttir.Value, ids: tuple[Index, ...], counters: Sequence[Index]) -> Value:
        """In another thread of the block, which is in the same iteration of each loop."""
        if value in self._begun:
            raise Unknown("its threads exchange a value that a loop then carries")
        self._begun.add(value)
        try:
            scope, block = tuple(map(Iteration, counters)), ids[:GRID_AXES]
            if not (value in self._mixed and value.type.is_float):
                return self.program(ids).value(value, (), scope)
            used = indices.variables_of([*block, *counters])
            thread = next(t for t in map(self._any, itertools.count()) if t.atom not in used)
            term = self.program(self._ids(block, thread)).value(value, (), scope)
            return gather(real(term), thread, self.number(ids))
        finally:
            self._begun.remove(value)

    def shuffle(self, op: ttir.Op, program: Program, scope: Scope) -> Value:
        """As PTX defines `shfl.sync`."""
        step, limits = (integer(program.value(x, (), scope)) for x in op.operands[1:3])
        number, step = self.number(program.ids), step % WARP
        lane, segments = number % WARP, int(limits) >> 8 & WARP - 1
        first = indices.masked(lane, segments)
        bound = first + (int(limits) & WARP - 1 & ~segments)
        match op.word:
            case "up" | "down":
                wanted = lane - step if op.word == "up" else lane + step
            case "bfly":
                wanted = indices.exclusive_or(lane, int(step))
            case _:
                wanted = first + indices.masked(step, WARP - 1 & ~segments)
        source = indices.choice(
            wanted >= bound if op.word == "up" else wanted <= bound, wanted, lane
        )
        source %= WARP
        other, counters = number - lane + source, [iteration.counter for iteration in scope]
        found = self.value(op.operands[0], self._ids(program.ids[:GRID_AXES], other), counters)
        is_there = (source < _lanes(op, program, scope)) & (other < self.count)
        return found if is_there is TRUE else scalars.select(is_there, found, _ABSENT)

    def check_meeting(self, event: Event) -> None:
        """Every thread that it waits for must get there, in the same iteration."""
        op, program = event.op, self.program(event.ids)
        other = event.another([*event.block, *event.counters])
        mine, theirs = self.number(event.ids), self.number(other.ids)
        if op.name == ttir.BARRIER:
            _, *count = (int(integer(program.value(x, (), event.scope))) for x in op.operands[:-1])
            is_awaited, is_member = TRUE, indices.index(count in ([], [self.count]))
        else:
            lanes = _lanes(op, program, event.scope)
            is_awaited = (mine // WARP).equals(theirs // WARP) & (theirs % WARP < lanes)
            # A barrier of part of a warp would order only that part.
            is_member = mine % WARP < lanes if op.name == ttir.SHUFFLE else TRUE * (lanes == WARP)
        if (
            event.depends_on_values
            or counterexample(event.live, is_member)
            or counterexample(event.live & is_awaited, other.live)
        ):
            group = "block" if op.name == ttir.BARRIER else "warp"
            raise Unknown(f"only some threads of a {group} may meet at {op.place}")

    def _ids(self, block: tuple[Index, ...], number: Index) -> tuple[Index, ...]:
        return (*block, *unravel(number, self._shape)[::-1])


def _lanes(op: ttir.Op, program: Program, scope: Scope) -> int:
    """How many its mask names."""
    mask = int(integer(program.value(op.operands[-2], (), scope))) % 2**WARP
    if mask & mask + 1:
        raise Unknown(f"the mask at {op.place} is not of a warp's first lanes")
    return mask.bit_length()


class Barriers:
    """Two accesses are in order if their threads have passed different numbers of barriers."""

    def __init__(self, meetings: list[Event], threads: Threads) -> None:
        self._threads = threads
        for meeting in meetings:
            threads.check_meeting(meeting)
        barriers = (meeting for meeting in meetings if meeting.op.name != ttir.SHUFFLE)
        self._runs = {barrier: self._runs_of(barrier) for barrier in barriers}
        self._passed = cache(self._passed_before)

    def separate(self, a: Event, b: Event) -> Index:
        if not self._runs:
            return FALSE
        by_block, by_warp = (
            ~self._passed(a, name).equals(self._passed(b, name))
            for name in (ttir.BARRIER, ttir.WARP_BARRIER)
        )
        warps = [self._threads.number(event.ids) // WARP for event in (a, b)]
        return same(a.block, b.block) & (by_block | (by_warp & Index.equals(*warps)))

    def _runs_of(self, barrier: Event) -> list[Index]:
        """Whether a thread gets there, and then how often in each of the loops around it."""
        zeros = [FALSE] * len(barrier.counters)
        is_reached = indices.substitution(indices.binding(barrier.counters, zeros))(barrier.live)
        program, block, counts = self._threads.program(barrier.ids), barrier.op.block, list[Index]()
        while block.loops and (op := block.owner):
            if op.name in ttir.LOOPS:
                count = program.loop(op, (Iteration(FALSE),) * len(op.block.loops)).count
                counts.insert(0, count + (block is not op.blocks[-1]))
            block = op.block
        regular = is_reached & indices.within(barrier.counters, counts)
        if counterexample(regular, barrier.live) or counterexample(barrier.live, regular):
            raise Unknown(f"only some iterations have the barrier at {barrier.op.place}")
        return [is_reached, *counts]

    def _passed_before(self, event: Event, name: str) -> Index:
        total = FALSE
        for barrier, runs in self._runs.items():
            depth = common_loops(barrier.op, event.op)
            is_earlier = barrier.op.position < event.op.position
            if barrier.op.name == name and (depth or is_earlier):
                put = indices.substitution(indices.binding(barrier.ids, event.ids))
                is_reached, *counts = map(put, runs)
                rounds = ravel(event.counters[:depth], counts[:depth]) + is_earlier
                total += math.prod(counts[depth:], start=rounds) * is_reached
        return total
