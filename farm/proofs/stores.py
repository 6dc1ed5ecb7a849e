"""What a store leaves in memory, over all the programs and iterations that make it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial, reduce

from farm.proofs import indices, scalars
from farm.proofs.events import Event, moved
from farm.proofs.folds import fold
from farm.proofs.formulas import ZERO, Formula, real
from farm.proofs.indices import FALSE, TRUE, Index, index
from farm.proofs.outcomes import Unknown
from farm.proofs.scalars import Value
from farm.proofs.threads import Threads
from farm.proofs.writers import Writers

Layer = Callable[[Index, Callable[[], Value]], Value]  # From an address, and what was there before.


def read(layers: Iterable[Layer], address: Index, first: Callable[[], Value]) -> Value:
    """After each layer in turn. What a later one surely hides is never worked out."""
    return reduce(lambda below, layer: partial(layer, address, below), layers, first)()


@cache
def _writers(store: Event, given: int) -> Writers:
    if store.is_atomic and store.op.word != "fadd":
        raise Unknown(f"{store.op.place} has an atomic that does not add floats")
    known = (*store.block, *store.counters)[:given]
    return Writers(
        store.variables, store.address, store.live, overlapping=store.is_atomic, given=known
    )


@dataclass(frozen=True)
class Writes:
    store: Event
    threads: Threads
    # For shared memory: the block, and the iteration of each loop that a reader is in too.
    given: tuple[Index, ...] = ()

    @property
    def _writers(self) -> Writers:
        return _writers(self.store, len(self.given))

    def over(self, address: Index, below: Callable[[], Value]) -> Value:
        if self.store.is_atomic:
            return real(below()) + self._total(address, ())
        if (writer := self._first_writer(address)).live is FALSE:
            return below()
        value, is_made = self._written_by(writer), self._is_made(writer)
        return value if is_made is TRUE else scalars.select(is_made, value, below())

    def reaches(self, address: Index) -> Value:
        return self._is_made(self._first_writer(address))

    def any_writer(self, address: Index) -> Event:
        """It is live if there is one."""
        return self._writer(address, self._writers.any_spare())

    def has_one_value(self) -> bool:
        """Whether all that write an address store the same there, whichever they are."""
        if not (spare := self._writers.any_spare()):
            return True
        writer = self._writer(self.store.address, spare)
        used = self._is_made(writer).free | self._written_by(writer).free
        return used.isdisjoint(indices.variables_of(spare))

    def _writer(self, address: Index, spare: Iterable[Index]) -> Event:
        exists, values = self._writers.of(address, list(spare), self.given)
        return self.store.at(values, exists, address)

    def _first_writer(self, address: Index) -> Event:
        """It stands for them all, if they have one value."""
        return self._writer(address, (index(atom.low) for atom in self._writers.spare))

    def _written_by(self, writer: Event) -> Value:
        if len(self.given) == len(writer.block) + len(writer.counters):
            return self.threads.value(moved(writer.op), writer.ids, writer.counters)
        return self.threads.program(writer.ids).value(moved(writer.op), writer.lanes, writer.scope)

    def _is_made(self, writer: Event) -> Value:
        if not writer.depends_on_values:
            return writer.live
        program = self.threads.program(writer.ids)
        return scalars.both(writer.live, program.makes(writer.op, writer.lanes, writer.scope))

    def _total(self, address: Index, spare: tuple[Index, ...]) -> Formula:
        """Of what every writer adds to an address."""
        if len(spare) < len(self._writers.spare):
            atom = self._writers.spare[len(spare)]
            count = atom.high - atom.low + 1
            return fold("add", count, lambda k: self._total(address, (*spare, k + atom.low)))
        writer = self._writer(address, spare)
        return real(scalars.select(self._is_made(writer), self._written_by(writer), ZERO))
