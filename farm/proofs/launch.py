"""A launch: whether its accesses are in bounds and free of races, and what it leaves in memory."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial, reduce
from typing import Any

from farm.proofs import indices, scalars, stores, ttir
from farm.proofs.constants import Constants
from farm.proofs.contents import Contents
from farm.proofs.events import Event, Events, common_loops, outcome, same
from farm.proofs.formulas import Formula
from farm.proofs.indices import Index
from farm.proofs.loops import Pointer, Scope
from farm.proofs.outcomes import Fault, Unknown
from farm.proofs.program import MEETINGS, Program, Surroundings
from farm.proofs.scalars import Value
from farm.proofs.shared_memory import SharedMemory
from farm.proofs.solver import Example, counterexample, example
from farm.proofs.stores import Writes
from farm.proofs.threads import Barriers, Threads

_LIMITS = (2**31 - 1, 65535, 65535, 1024, 1024, 64)  # Of a grid's axes, and then of a block's.


class Launch:
    def __init__(
        self,
        kernel: ttir.Kernel,
        grid: tuple[Index, ...],
        arguments: list[Any],
        before: Mapping[int, Contents],
        dtypes: list[str],
        constants: Constants,
        note: Callable[[ttir.Op, Formula], None],
    ) -> None:
        self._before, self._grid = before, grid
        self._threads = threads = Threads(
            kernel.ops, grid, cache(lambda ids: Program(surroundings, ids))
        )
        surroundings = Surroundings(
            grid, arguments, dtypes, constants, self._load, threads.shuffle, note
        )
        events = Events(kernel.ops, grid, threads.program)
        self._shared = SharedMemory(kernel.ops, events, threads)
        self._writes: list[Writes] = []
        self._steering: set[int] = set()  # The buffers that decide where its accesses go.
        every = events.of(lambda _: True)
        self._barriers = Barriers([one for one in every if one.op.name in MEETINGS], threads)
        self._accesses = [a for a in every if not (a.op.name in MEETINGS or a.op.is_shared)]
        self._writes = [Writes(access, threads) for access in self._accesses if access.is_store]
        self._written = {writes.store.buffer for writes in self._writes}
        self.is_in_place = any(a.buffer in self._written for a in self._accesses if not a.is_store)
        if self._steering & self._written:
            raise Unknown("a kernel's addresses or masks depend on a tensor that it writes")

    def after(self) -> dict[int, Contents]:
        """Of the buffers that it writes. They are right only if it has no race."""
        return {
            buffer: Contents(
                cache(partial(self._read, self._writes_to(buffer), buffer)),
                partial(self._is_written, buffer),
            )
            for buffer in self._written
        }

    def check_bounds(self, sizes: Sequence[Index], describe: Callable[[Example], str]) -> None:
        """Integers wrap as they do on a GPU, so an overflow shows as a wrong address."""
        if any(size.high > most for size, most in zip(self._grid, _LIMITS, strict=False)):
            raise Unknown("its grid or its block is larger than a GPU launches")
        self._shared.check_bounds()
        for access in self._accesses:
            access.check_alignment(access.address * (access.op.operands[0].type.pointee.bits // 8))
            size = sizes[access.buffer]
            address = indices.assuming(access.live, access.address)
            if not (at := counterexample(access.live, indices.within([address], [size]))):
                continue
            words = f"{access.verb} element {at(address)} of a tensor of {at(size)}{describe(at)}"
            if access.depends_on_values:
                raise Unknown(f"{access.op.place} {words}, unless the values prevent it")
            overflows = self._threads.program(access.ids).overflows
            wraps = any(at(lost) for lost in overflows if lost.free <= address.free)
            raise Fault(f"{access.op.place} {words}{', as an integer overflows' * wraps}")

    def check_races(self, describe: Callable[[Example], str]) -> None:
        self._shared.check_races(self._barriers)
        for writes in self._writes:
            if not writes.store.is_atomic:
                self._check_one_writer(writes, describe)
            for other in self._accesses:
                if other.buffer == writes.store.buffer and other is not writes.store:
                    self._check_order(writes, other, describe)

    def _writes_to(self, buffer: int) -> list[Writes]:
        return [writes for writes in self._writes if writes.store.buffer == buffer]

    def _load(self, op: ttir.Op, pointer: Pointer, program: Program, scope: Scope) -> Value:
        if op.is_shared:
            return self._shared.read(op, pointer, program, scope)
        if not self._writes:
            self._steering.add(pointer.buffer)
        earlier = [w for w in self._writes_to(pointer.buffer) if w.store.op.position < op.position]
        if earlier and "{read_only}" in op.text:
            raise Unknown(f"{op.place} reads what the kernel writes through the read-only cache")
        return self._read(earlier, pointer.buffer, pointer.offset)

    def _read(self, earlier: list[Writes], buffer: int, address: Index) -> Value:
        first = partial(self._before[buffer].read, address)
        return stores.read([writes.over for writes in earlier], address, first)

    def _is_written(self, buffer: int, address: Index) -> Value:
        hits = [w.reaches(address) for w in self._writes_to(buffer) if not w.store.is_atomic]
        return reduce(scalars.either, hits, self._before[buffer].is_written(address))

    def _are_in_order(self, a: Event, b: Event) -> Index:
        return same(a.ids, b.ids) | self._barriers.separate(a, b)

    def _check_one_writer(self, writes: Writes, describe: Callable[[Example], str]) -> None:
        try:
            if not writes.has_one_value():
                raise Unknown(f"{writes.store.op.place} stores to one address more than once")
        except Unknown:
            self._find_race(writes.store, describe)
            raise

    def _find_race(self, store: Event, describe: Callable[[Example], str]) -> None:
        if store.depends_on_values:
            return
        other = store.another()
        meet = store.live & other.live & store.address.equals(other.address)
        if at := example(meet & ~self._are_in_order(store, other)):
            words = f"{_programs(store, other, at)} both write element {at(store.address)}"
            raise Fault(f"at {store.op.place}, {words}{describe(at)}")

    def _check_order(
        self, writes: Writes, other: Event, describe: Callable[[Example], str]
    ) -> None:
        """Both must be of one iteration too, so that the text gives their order."""
        store = writes.store
        place = f"{store.op.place} writes what {other.op.place} {other.verb}"
        if store.is_atomic or other.is_atomic:
            if store.is_atomic != other.is_atomic:
                raise Unknown(f"{place}, and only one is atomic")
            return
        writer = writes.any_writer(other.address)
        if (meet := other.live & writer.live) is indices.FALSE:
            return
        if at := counterexample(meet, self._are_in_order(writer, other)):
            raise outcome(store, other)(f"{place}, in {_programs(writer, other, at)}{describe(at)}")
        loops = common_loops(store.op, other.op)
        if counterexample(meet, same(writer.counters[:loops], other.counters[:loops])):
            raise Unknown(f"{place} in another iteration")


def _programs(a: Event, b: Event, at: Example) -> str:
    return f"programs {list(map(at, a.ids))} and {list(map(at, b.ids))}"
