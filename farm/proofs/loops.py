"""What a loop carries from one iteration to the next, in closed form where there is one.

An integer or a pointer must advance by a fixed step. A real number that only accumulates becomes a
fold, and any other, such as an online softmax's, a recurrence.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import sub
from typing import Any, NamedTuple

from farm.proofs import folds, formulas, indices, ttir
from farm.proofs.folds import IDENTITIES, Combiner, combine
from farm.proofs.formulas import Formula, choose
from farm.proofs.indices import FALSE, TRUE, Index, linear, variable, wrapped
from farm.proofs.outcomes import Unknown
from farm.proofs.scalars import integer
from farm.proofs.solver import counterexample

Position = tuple[Index, ...]  # In a tile.
_WIDEST = 2**49  # Of a pointer's offset, or of a 64-bit integer that a loop carries.


@dataclass(frozen=True)
class Pointer:
    buffer: int
    offset: Index

    def __add__(self, step: Index | int) -> "Pointer":
        return Pointer(self.buffer, self.offset + step)


@dataclass(eq=False)
class _Probe:
    """Stands new symbols in for carried values, to see what one iteration does to them."""

    of_reals: bool
    symbols: dict[tuple[int, Position], Any] = field(default_factory=dict)


class Iteration(NamedTuple):
    counter: Index  # From 0.
    probe: _Probe | None = None


Scope = tuple[Iteration, ...]  # Of each loop around a value, from the outermost.


class Loop:
    def __init__(
        self,
        op: ttir.Op,
        scope: Scope,
        value: Callable[[ttir.Value, Position, Scope], Any],
        is_reached: Callable[[], Index],
    ) -> None:
        self._op, self._scope, self._value, self._is_reached = op, scope, value, is_reached
        self._is_for = op.name == "scf.for"
        self._starts = op.operands[3 * self._is_for :]
        self._widest = _WIDEST * 2 ** len(scope)  # An inner loop starts from an outer one's symbol.
        self._steps: dict[tuple[int, Position], Index] = {}

    @cached_property
    def count(self) -> Index:
        """Of its iterations."""
        if not self._is_for:
            return self._count_of_while()
        start, end, step = (integer(self._outside(bound)) for bound in self._op.operands[:3])
        if "unsigned" in self._op.text or (end + step).high >= 2 ** (self._bits(0) - 1):
            raise Unknown(f"the counter of the loop at {self._op.place} may overflow")
        return indices.maximum(FALSE, (end - start + int(step) - 1) // int(step))

    def parameter(self, parameter: ttir.Value, at: Position, iteration: Iteration) -> Any:
        if parameter.block is not self._op.blocks[0]:  # A while's condition hands it on.
            return self._inside(self._op.blocks[0].yielded[parameter.number + 1], at, iteration)
        if (number := parameter.number - self._is_for) < 0:
            start, _, step = map(self._outside, self._op.operands[:3])
            return start + iteration.counter * step
        probe = iteration.probe
        if probe and probe.of_reals == parameter.type.is_float:
            if (number, at) not in probe.symbols:
                probe.symbols[number, at] = self._symbol(number, at)
            return probe.symbols[number, at]
        return self._after(iteration.counter, number, at)

    def result(self, number: int, at: Position) -> Any:
        if self._is_for:
            return self._after(self.count, number, at)
        kept, carried = self._op.blocks[0].yielded[number + 1], self._op.blocks[1].yielded
        if kept in carried:  # A do-while's last iteration is like the others.
            return self._after(self.count + 1, carried.index(kept), at)
        return self._inside(kept, at, Iteration(self.count))

    def _outside(self, value: ttir.Value, at: Position = ()) -> Any:
        return self._value(value, at, self._scope)

    def _inside(self, value: ttir.Value, at: Position, iteration: Iteration) -> Any:
        return self._value(value, at, (*self._scope, iteration))

    def _next(self, number: int, at: Position, iteration: Iteration) -> Any:
        return self._inside(self._op.blocks[-1].yielded[number], at, iteration)

    def _bits(self, operand: int) -> int:
        return self._op.operands[operand].type.bits

    def _count_of_while(self) -> Index:
        """Guessed from the first two iterations of a comparison, and then checked."""
        condition = self._op.blocks[0].yielded[0]
        test = condition.op
        while test and test.name == "arith.xori":
            test = test.operands[0].op
        if test and test.name == "arith.cmpi":
            first, second = (
                reduce(sub, (integer(self._inside(x, (), Iteration(n))) for x in test.operands))
                for n in (FALSE, TRUE)
            )
            gap = first if (step := int(first - second)) > 0 else -first
            for is_strict in (1, 0):
                count = indices.maximum(FALSE, (gap - is_strict) // abs(step) + 1)
                counter = variable(0, count.high)
                goes_on = integer(self._inside(condition, (), Iteration(counter)))
                given = self._is_reached() & (counter <= count)
                if not counterexample(given, goes_on.equals(counter < count)):
                    return count
        raise Unknown(f"the prover cannot count the iterations of the loop at {self._op.place}")

    def _symbol(self, number: int, at: Position) -> Any:
        if (kind := self._starts[number].type).is_float:
            return folds.state()
        limit = min(2 ** (kind.bits - 1), self._widest)
        symbol, start = variable(-limit, limit - 1), self._outside(self._starts[number], at)
        return Pointer(start.buffer, symbol) if isinstance(start, Pointer) else symbol

    def _after(self, count: Index, number: int, at: Position) -> Any:
        """A carried value, after so many iterations."""
        kind, start = self._starts[number].type, self._outside(self._starts[number], at)
        if count.high <= 0:
            return start
        if kind.is_float:
            return self._real_after(count, number, at)
        if (number, at) not in self._steps:
            self._steps[number, at] = self._step(number, at)
        moved = start + count * self._steps[number, at]
        offset = integer(_offset(moved))
        if max(-offset.low, offset.high) >= self._widest:
            raise Unknown(f"the loop at {self._op.place} carries too large an integer")
        return moved if isinstance(moved, Pointer) else wrapped(moved, kind.bits)

    def _step(self, number: int, at: Position) -> Index:
        most = self.count.high if self._is_for else 2**31
        symbol, bits = self._symbol(number, at), self._starts[number].type.bits
        counter, [oldest] = variable(0, most), _offset(symbol).free
        later = self._next(number, at, Iteration(counter, _Probe(False, {(number, at): symbol})))
        step = integer(_offset(later)) - _offset(symbol)
        step = linear([term for term in step.terms if term[1] % 2**bits], step.shift)
        varies = any(atom.serial >= oldest.serial for atom in step.free)
        if bits == 1 or varies or getattr(later, "buffer", 0) != getattr(symbol, "buffer", 0):
            raise Unknown(f"the loop at {self._op.place} carries an integer with no fixed step")
        return step

    def _real_after(self, count: Index, number: int, at: Position) -> Formula:
        first, counter = folds.state(), variable(0, count.high - 1)
        iteration = Iteration(counter, probe := _Probe(True, {(number, at): first}))
        states: dict[Formula, tuple[Formula, Formula]] = {}
        while new := [(key, name) for key, name in probe.symbols.items() if name not in states]:
            for (n, position), name in new:
                if any(
                    atom.serial > first.detail.serial for atom in indices.variables_of(position)
                ):
                    raise Unknown(
                        f"the loop at {self._op.place} mixes the elements that it carries"
                    )
                update = choose(counter < count, self._next(n, position, iteration), name)
                states[name] = self._outside(self._starts[n], position), update
        start, update = states[first]
        for combiner in IDENTITIES if len(states) == 1 else ():
            if (term := _increment(combiner, formulas.flat(update), first)) is not None:
                return combine(combiner, start, folds.fold_over(combiner, counter, term))
        return folds.recurrence(counter, states)


def _offset(value: Any) -> Any:
    return value.offset if isinstance(value, Pointer) else value


def _increment(combiner: Combiner, update: Formula, state: Formula) -> Formula | None:
    """The term that `update` combines with the state, if that is all that it does to it."""
    if update is state:
        return IDENTITIES[combiner]
    if update.kind == "choose":
        condition, *arms = update.operands
        a, b = (_increment(combiner, arm, state) for arm in arms)
        return None if a is None or b is None else choose(condition, a, b)
    if update.kind == combiner:
        term, carrier = sorted(update.operands, key=lambda x: state.detail in x.free)
        if state.detail not in term.free and (rest := _increment(combiner, carrier, state)):
            return combine(combiner, rest, term)
    return None
