"""A block's shared memory: what a load finds there, and whether two threads race on it.

Addresses are in bytes, as one array may hold several types.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial

from farm.proofs import scalars, stores, ttir
from farm.proofs.events import GRID_AXES, Event, Events, common_loops, outcome, same
from farm.proofs.formulas import UNWRITTEN, node
from farm.proofs.indices import FALSE, Index
from farm.proofs.loops import Pointer, Scope
from farm.proofs.program import STORES, Program
from farm.proofs.scalars import Value
from farm.proofs.solver import counterexample, example
from farm.proofs.stores import Layer, Writes
from farm.proofs.threads import Barriers, Threads

_LOST = node("undefined", detail="shared memory that a loop carries, or that holds another type")


def _type(op: ttir.Op) -> ttir.Type:
    return op.operands[0].type.pointee


def _size(op: ttir.Op) -> int:
    return _type(op).bits // 8


class SharedMemory:
    def __init__(self, ops: list[ttir.Op], events: Events, threads: Threads) -> None:
        self._events, self._threads = events, threads
        self._bytes = {
            -int(op.attribute("number")): int(op.attribute("bytes"))
            for op in ops
            if op.name == ttir.SHARED_ARRAY
        }
        self._is_in_text_order = cache(self._is_in_text_order_at)
        self._another = cache(lambda access: access.another(access.block))

    def read(self, load: ttir.Op, pointer: Pointer, program: Program, scope: Scope) -> Value:
        """What the last store there left, if the threads ran in lockstep."""
        given = (*program.ids[:GRID_AXES], *(iteration.counter for iteration in scope))
        layers = self._layers(load, pointer.buffer, given)
        return stores.read(layers, pointer.offset, lambda: UNWRITTEN)

    def check_bounds(self) -> None:
        for access in self._events.of(lambda op: op.is_shared):
            size, end = self._bytes.get(access.buffer, 0), access.address + _size(access.op)
            if at := counterexample(access.live, (access.address >= 0) & (end <= size)):
                words = f"{access.verb} byte {at(access.address)} of a shared array of {size}"
                raise outcome(access)(f"{access.op.place} {words}")

    def check_races(self, barriers: Barriers) -> None:
        accesses = self._events.of(lambda op: op.is_shared)
        for n, a in enumerate(accesses):
            a.check_alignment(a.address, _size(a.op))
            for b in accesses[n:]:
                commute = not (a.is_store or b.is_store) or (a.is_atomic and b.is_atomic)
                if a.buffer == b.buffer and not commute:
                    self._check_pair(a, self._another(b), barriers)

    def _check_pair(self, a: Event, b: Event, barriers: Barriers) -> None:
        if (unordered := ~barriers.separate(a, b)) is FALSE:
            return
        threads = [self._threads.number(access.ids) for access in (a, b)]
        meet = a.live & b.live & _overlap(a, b) & unordered & ~Index.equals(*threads)
        at = example(meet)
        if at and a.op is b.op and self._writes(a, len(a.counters)).has_one_value():
            at = example(meet & ~same(a.counters, b.counters))
        if at:
            first, second = map(at, threads)
            raise outcome(a, b)(
                f"thread {first} {a.verb} shared memory at {a.op.place} that thread {second}"
                f" {b.verb} at {b.op.place}, with no barrier between them"
            )

    def _writes(self, store: Event, depth: int) -> Writes:
        return Writes(store, self._threads, (*store.block, *store.counters[:depth]))

    def _stores(self, buffer: int, wanted: Callable[[ttir.Op], bool]) -> list[Event]:
        found = self._events.of(lambda op: op.is_shared and op.name in STORES and wanted(op))
        return [store for store in found if store.buffer == buffer]

    def _layers(self, load: ttir.Op, buffer: int, given: tuple[Index, ...]) -> Iterator[Layer]:
        """Going into each loop around the load, its earlier iterations may have written."""
        known = self._stores(
            buffer, lambda op: op.position < load.position or common_loops(op, load) > 0
        )
        depths = {store: common_loops(store.op, load) for store in known}
        for depth in range(len(load.block.loops) + 1):
            yield from (partial(_lose, s, load) for s in known if 0 < depth <= depths[s])
            for store in known:
                if depths[store] == depth and store.op.position < load.position:
                    yield partial(self._over, store, load, given[: GRID_AXES + depth])

    def _over(
        self,
        store: Event,
        load: ttir.Op,
        given: tuple[Index, ...],
        address: Index,
        below: Callable[[], Value],
    ) -> Value:
        if _is_near(store, load, address) is FALSE:
            return below()
        is_zero = "any_format" in store.op.text and _size(store.op) >= _size(load)
        is_alike = is_zero or _type(store.op) == _type(load)
        if is_alike and self._is_in_text_order(store, len(given) - GRID_AXES):
            start = address - address % _size(store.op) if is_zero else address
            return Writes(store, self._threads, given).over(start, below)
        return _lose(store, load, address, below)

    def _is_in_text_order_at(self, store: Event, depth: int) -> bool:
        """Within one iteration of so many loops, no deeper one may write over what it wrote."""
        if not (store.is_atomic or self._writes(store, depth).has_one_value()):
            return False
        for other in self._stores(store.buffer, lambda op: common_loops(op, store.op) > depth):
            if other is not store and not (store.is_atomic and other.is_atomic):
                loops = common_loops(other.op, store.op)
                twin = other.another([*other.block, *other.counters[:depth]])
                meet = store.live & twin.live & _overlap(store, twin)
                if counterexample(meet, same(store.counters[:loops], twin.counters[:loops])):
                    return False
        return True


def _overlap(a: Event, b: Event) -> Index:
    if _size(a.op) == _size(b.op):  # Each is aligned.
        return a.address.equals(b.address)
    return (a.address < b.address + _size(b.op)) & (b.address < a.address + _size(a.op))


def _is_near(store: Event, load: ttir.Op, address: Index) -> Index:
    """Whether a load there is within the span of the store's addresses."""
    start, end = store.address.low, store.address.high + _size(store.op)
    return (address + _size(load) > start) & (address < end)


def _lose(store: Event, load: ttir.Op, address: Index, below: Callable[[], Value]) -> Value:
    is_near = _is_near(store, load, address)
    return below() if is_near is FALSE else scalars.select(is_near, _LOST, below())
