"""A launch: whether its accesses are in bounds and free of races, and what it leaves in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial, reduce
from itertools import takewhile
from typing import Any

from farm.proofs import indices, scalars, ttir
from farm.proofs.constants import Constants
from farm.proofs.contents import Contents
from farm.proofs.formulas import ZERO, Formula, fold, real
from farm.proofs.indices import FALSE, TRUE, Index, all_of, index, variable
from farm.proofs.loops import Iteration, Pointer, Scope
from farm.proofs.outcomes import Fault, Unknown
from farm.proofs.program import LOADS, STORES, Program, Surroundings
from farm.proofs.scalars import Value
from farm.proofs.solver import Example, counterexample, example
from farm.proofs.writers import Writers


@dataclass(frozen=True, eq=False)
class Access:
    """A load or a store, by any program, in any iteration and at any lane."""

    op: ttir.Op
    ids: tuple[Index, ...]
    counters: tuple[Index, ...]
    lanes: tuple[Index, ...]
    buffer: int
    address: Index
    live: Index  # Whether it happens.
    depends_on_values: bool  # Then `live` only says that it may happen.

    @property
    def is_atomic(self) -> bool:
        return self.op.name == "tt.atomic_rmw"

    @cached_property
    def writers(self) -> Writers:
        if self.is_atomic and self.op.word != "fadd":
            raise Unknown(f"{self.op.place} has an atomic that does not add floats")
        variables = [*self.ids, *self.counters, *self.lanes]
        return Writers(variables, self.address, self.live, overlapping=self.is_atomic)

    def writer(self, address: Index) -> tuple[Index, list[Index]]:
        """For a store that is not atomic. Any other writers store the same value."""
        return self.writers.of(address, [index(atom.low) for atom in self.writers.spare])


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
        self._grid, self._before = grid, before
        surroundings = Surroundings(grid, arguments, dtypes, constants, self._load, note)
        self._program = cache(partial(Program, surroundings))
        self._stores: list[Access] = []
        self._steering: set[int] = set()  # The buffers that decide where its accesses go.
        self._accesses = list(self._every_access(kernel))
        self._stores = [access for access in self._accesses if access.op.name in STORES]
        written = {store.buffer for store in self._stores}
        self.is_in_place = any(a.buffer in written for a in self._accesses if a.op.name in LOADS)
        if self._steering & written:
            raise Unknown("a kernel's addresses or masks depend on a tensor that it writes")

    def after(self) -> dict[int, Contents]:
        """Of the buffers that it writes. They are right only if it has no race."""
        return {
            buffer: Contents(
                cache(partial(self._read, self._stores_to(buffer), buffer)),
                partial(self._is_written, buffer),
            )
            for buffer in {store.buffer for store in self._stores}
        }

    def check_bounds(self, sizes: Sequence[Index], describe: Callable[[Example], str]) -> None:
        """Integers wrap as they do on a GPU, so an overflow shows as a wrong address."""
        for access in self._accesses:
            size = sizes[access.buffer]
            address = indices.assuming(access.live, access.address)
            if not (at := counterexample(access.live, indices.within([address], [size]))):
                continue
            verb = "reads" if access.op.name in LOADS else "writes"
            words = f"{verb} element {at(address)} of a tensor of {at(size)}{describe(at)}"
            if access.depends_on_values:
                raise Unknown(f"{access.op.place} {words}, unless the values prevent it")
            overflows = self._program(access.ids).overflows
            wraps = any(at(lost) for lost in overflows if lost.free <= address.free)
            raise Fault(f"{access.op.place} {words}{', as an integer overflows' * wraps}")

    def check_races(self, describe: Callable[[Example], str]) -> None:
        for store in self._stores:
            if not store.is_atomic:
                self._check_one_writer(store, describe)
            for other in self._accesses:
                if other.buffer == store.buffer and other is not store:
                    self._check_order(store, other, describe)

    def _every_access(self, kernel: ttir.Kernel) -> Iterator[Access]:
        ids = tuple(variable(0, size.high - 1) for size in self._grid)
        program, launched = self._program(ids), indices.within(ids, self._grid)
        lane = cache(lambda axis, size: variable(0, size - 1))

        @cache
        def scope_of(loops: tuple[ttir.Op, ...]) -> Scope | None:
            """None inside a loop that no program reaches."""
            if not loops:
                return ()
            *around, loop = loops
            outer = scope_of(tuple(around))
            if outer is None or program.reaches(loop.block, outer) is FALSE:
                return None
            most = program.loop(loop, outer).count.high - (loop.name == "scf.for")
            return (*outer, Iteration(variable(0, most)))

        for op in kernel.ops:
            if op.name in LOADS + STORES and (scope := scope_of(op.block.loops)) is not None:
                shape = (op.results[0] if op.name in LOADS else _stored(op)).type.shape
                lanes = tuple(map(lane, range(len(shape)), shape))
                is_made = program.makes(op, lanes, scope)
                if (live := launched & scalars.may_hold(is_made)) is not FALSE:
                    pointer = program.address(op, lanes, scope)
                    counters = tuple(iteration.counter for iteration in scope)
                    yield Access(
                        op, ids, counters, lanes, pointer.buffer, pointer.offset, live,
                        isinstance(is_made, Formula),
                    )  # fmt: skip

    def _stores_to(self, buffer: int) -> list[Access]:
        return [store for store in self._stores if store.buffer == buffer]

    def _load(self, op: ttir.Op, pointer: Pointer) -> Value:
        if not self._stores:
            self._steering.add(pointer.buffer)
        earlier = [s for s in self._stores_to(pointer.buffer) if s.op.position < op.position]
        return self._read(earlier, pointer.buffer, pointer.offset)

    def _read(self, stores: list[Access], buffer: int, address: Index) -> Value:
        if not stores:
            return self._before[buffer].read(address)
        *earlier, store = stores
        if store.is_atomic:
            return real(self._read(earlier, buffer, address)) + self._total(store, address, ())
        exists, writer = store.writer(address)
        if exists is FALSE:
            return self._read(earlier, buffer, address)
        value, is_made = self._written_by(store, writer), self._is_made(store, exists, writer)
        if is_made is TRUE:
            return value
        return scalars.select(is_made, value, self._read(earlier, buffer, address))

    def _written_by(self, store: Access, writer: list[Index]) -> Value:
        ids, counters, lanes = _parts(store, writer)
        return self._program(ids).value(_stored(store.op), lanes, tuple(map(Iteration, counters)))

    def _is_made(self, store: Access, exists: Index, writer: list[Index]) -> Value:
        if not store.depends_on_values:
            return exists
        ids, counters, lanes = _parts(store, writer)
        is_made = self._program(ids).makes(store.op, lanes, tuple(map(Iteration, counters)))
        return scalars.both(exists, is_made)

    def _total(self, store: Access, address: Index, spare: tuple[Index, ...]) -> Formula:
        """Of what every writer adds to an address."""
        if len(spare) < len(store.writers.spare):
            atom = store.writers.spare[len(spare)]
            count = atom.high - atom.low + 1
            return fold("add", count, lambda k: self._total(store, address, (*spare, k + atom.low)))
        exists, writer = store.writers.of(address, spare)
        is_made = self._is_made(store, exists, writer)
        return real(scalars.select(is_made, self._written_by(store, writer), ZERO))

    def _is_written(self, buffer: int, address: Index) -> Value:
        stores = [store for store in self._stores_to(buffer) if not store.is_atomic]
        hits = [self._is_made(store, *store.writer(address)) for store in stores]
        return reduce(scalars.either, hits, self._before[buffer].is_written(address))

    def _check_one_writer(self, store: Access, describe: Callable[[Example], str]) -> None:
        """Several writers are harmless if nothing that they store depends on which they are."""
        try:
            if spare := store.writers.any_spare():
                exists, writer = store.writers.of(store.address, spare)
                used = (
                    self._is_made(store, exists, writer).free | self._written_by(store, writer).free
                )
                if used & indices.variables_of(spare):
                    raise Unknown(f"{store.op.place} stores to one address more than once")
        except Unknown:
            _find_race(store, describe)
            raise

    def _check_order(
        self, store: Access, other: Access, describe: Callable[[Example], str]
    ) -> None:
        """Both must be of one program and one iteration, so that the text gives their order."""
        place = f"{store.op.place} writes what {other.op.place} "
        place += "reads" if other.op.name in LOADS else "writes"
        if store.is_atomic or other.is_atomic:
            if store.is_atomic != other.is_atomic:
                raise Unknown(f"{place}, and only one is atomic")
            return
        exists, writer = store.writers.of(other.address, store.writers.any_spare())
        ids, counters, _ = _parts(store, writer)
        if at := counterexample(other.live & exists, _same(ids, other.ids)):
            programs = f"programs {list(map(at, ids))} and {list(map(at, other.ids))}"
            outcome = Unknown if store.depends_on_values or other.depends_on_values else Fault
            raise outcome(f"{place}, in {programs}{describe(at)}")
        loops = zip(store.op.block.loops, other.op.block.loops, strict=False)
        shared = len(list(takewhile(lambda pair: pair[0] is pair[1], loops)))
        if counterexample(other.live & exists, _same(counters[:shared], other.counters[:shared])):
            raise Unknown(f"{place} in another iteration")


def _stored(op: ttir.Op) -> ttir.Value:
    return op.operands[-1 if "descriptor" in op.name else 1]


def _parts(store: Access, writer: list[Index]) -> list[tuple[Index, ...]]:
    """A writer's program, iterations and lane."""
    loops, lanes = len(store.ids), len(store.ids) + len(store.counters)
    return [tuple(part) for part in (writer[:loops], writer[loops:lanes], writer[lanes:])]


def _same(a: Sequence[Index], b: Sequence[Index]) -> Index:
    return all_of(map(Index.equals, a, b))


def _find_race(store: Access, describe: Callable[[Example], str]) -> None:
    if store.depends_on_values:
        return
    own = indices.variables_of([*store.ids, *store.counters, *store.lanes])
    other = indices.substitution({atom: variable(atom.low, atom.high) for atom in own})
    ids = list(map(other, store.ids))
    meet = store.live & other(store.live) & store.address.equals(other(store.address))
    if at := example(meet & ~_same(store.ids, ids)):
        programs = f"programs {list(map(at, store.ids))} and {list(map(at, ids))}"
        words = f"{programs} both write element {at(store.address)}{describe(at)}"
        raise Fault(f"at {store.op.place}, {words}")
