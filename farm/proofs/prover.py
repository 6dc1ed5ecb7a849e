"""Proves the four properties of a candidate's plans at one shape, or over a range of tokens."""

import itertools
import signal
import sys
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial

from farm.plans.plan import Plan, View
from farm.proofs import formulas, indices, scalars
from farm.proofs.aten import Tensor
from farm.proofs.contents import Contents
from farm.proofs.equality import Difference, compare
from farm.proofs.formulas import ZERO, Formula, flat, real
from farm.proofs.indices import Index, variable
from farm.proofs.memory import Memory, Shared
from farm.proofs.outcomes import Fault, Unknown
from farm.proofs.solver import Example, counterexample
from farm.proofs.witnesses import Search
from farm.proofs.wording import Lines
from farm.schema.proofs import MAX_WITNESSES, Finding, Property
from farm.tasks.weights import pair

SEARCH_S = 5  # For witnesses.
MAX_DEPTH = 20_000  # Of Python's stack. A formula is as deep as its kernel is long.
_OF_ACCESSES = ("in_bounds", "race_free")  # The others mean nothing if there is a race.
_HINTS = ("llvm.intr.assume", "tt.contiguity", "tt.constancy", "{tt.divisibility = dense")


@dataclass(frozen=True)
class Problem:
    label: str
    reference: Plan
    plans: list[Plan]  # One for each choice that its autotuners could make.
    ranges: Mapping[int, tuple[int, int]]  # The least and greatest of each input of integers.
    varied: frozenset[int]  # The inputs that a witness may change.
    seconds: float

    @property
    def tokens(self) -> tuple[int, int]:
        """For which every plan holds."""
        ranges = [plan.tokens or (0, 0) for plan in (self.reference, *self.plans)]
        return ranges[0][0], max(ranges[0][0], min(most for _, most in ranges))


def prove(problem: Problem) -> Finding:
    sys.setrecursionlimit(MAX_DEPTH)
    finding, proof = Finding(most_tokens=problem.tokens[1]), _Proof(problem)
    end = time.process_time() + problem.seconds
    with suppress(_Late), _time_limit(problem.seconds):
        _establish(proof, finding)
    finding.assumes = proof.assumptions()
    with suppress(_Late, Unknown), _time_limit(min(SEARCH_S, end - time.process_time())):
        if finding.in_bounds and (search := proof.search()):
            _add_witnesses(search, finding)
    if finding.status != "proved" and not finding.reasons:
        sample = "only some of its outputs could be compared in the time"
        finding.reasons.append(sample if finding.is_sampled else "it ran out of time")
    return finding


def _establish(proof: "_Proof", finding: Finding) -> None:
    checks: dict[Property, Callable[[], bool]] = {
        "in_bounds": proof.is_in_bounds,
        "race_free": proof.is_race_free,
        "all_written": proof.is_all_written,
        "equal": proof.is_equal,
    }
    faults = itertools.count()  # They go before the other reasons.
    for name, check in checks.items():
        if name not in _OF_ACCESSES and (not finding.race_free or finding.all_written is False):
            break
        try:
            setattr(finding, name, check() or None)
            finding.is_sampled = getattr(finding, name) is None
        except Fault as fault:
            setattr(finding, name, False)
            finding.reasons.insert(next(faults), str(fault))
        except (Unknown, RecursionError) as error:
            finding.reasons += {str(error)}.difference(finding.reasons)


def _add_witnesses(search: Search, finding: Finding) -> None:
    for witness in search.witnesses():
        if witness not in finding.witnesses:
            finding.witnesses.append(witness)
        if len(finding.witnesses) == MAX_WITNESSES:
            return
    if not (search.has_seen_a_gap or finding.witnesses):  # Such as exp(log(x)) and x.
        finding.equal = None
        finding.reasons[0] += ". Yet in float64 both agree on every input that was tried"


class _Late(BaseException):
    """The time is up."""


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Of the core's own time. It rings again, as z3's destructors swallow exceptions."""

    def ring(*_: object) -> None:
        raise _Late

    signal.signal(signal.SIGPROF, ring)
    signal.setitimer(signal.ITIMER_PROF, max(seconds, 0.001), 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


class _Proof:
    def __init__(self, problem: Problem, *, shares_products: bool = True) -> None:
        self._problem, self._lines = problem, Lines()
        self._shared = Shared(variable(*problem.tokens))
        if not shares_products:
            self._shared.sides.append(set())
        self._differing: tuple[int, list[Index], Difference] | None = None

    def is_in_bounds(self) -> bool:
        for memory in self._memories[1:]:
            for launch in memory.launches:
                launch.check_bounds(memory.sizes, self._at_tokens)
        return True

    def is_race_free(self) -> bool:
        for memory in self._memories[1:]:
            for launch in memory.launches:
                launch.check_races(self._at_tokens)
        return True

    def is_all_written(self) -> bool:
        for number, at, domain in self._outputs:
            for memory in self._memories[1:]:
                is_written = memory.is_written(number, tuple(at))
                if point := counterexample(domain, scalars.may_hold(is_written)):
                    where = f"output {number} at {list(map(point, at))}{self._at_tokens(point)}"
                    raise Fault(f"nothing writes {where}")
                if counterexample(domain, ~scalars.may_hold(scalars.negation(is_written))):
                    raise Unknown(f"whether output {number} is written depends on values")
        return True

    def is_equal(self) -> bool:
        """False if only a sample of the outputs was compared."""
        is_complete, seconds = True, self._problem.seconds / 2 / len(self._outputs)
        for number, at, domain in self._outputs:
            want, *gots = self._formulas(number, at)
            outcome = compare(want, gots, at, domain, seconds)
            if isinstance(outcome, Difference):
                self._differing = number, at, outcome
                where = [outcome.point.get(i.atom, 0) if i.atom else 0 for i in at]
                words = self._lines.difference(outcome.want, outcome.got)
                differs = f"the formula for output {number} at {where} is not the reference's"
                raise Fault(f"{differs}: {words}" if words else differs)
            is_complete &= outcome
        return is_complete

    def search(self) -> Search | None:
        """For witnesses of a difference. They can set only real inputs, so nothing is shared."""
        if not self._differing or self._problem.reference.tokens:
            return None
        number, at, difference = self._differing
        which = self._formulas(number, at).index(difference.got)
        whole = _Proof(self._problem, shares_products=False)._formulas(number, at)
        free: dict[Hashable, int] = {f"input {n}": n for n in self._problem.varied}
        difference = difference._replace(want=whole[0], got=whole[which])
        return Search(difference, free, self._problem.label)

    def assumptions(self) -> list[str]:
        kernels = "".join(kernel for plan in self._problem.plans for kernel in plan.kernels)
        applying = {
            "literals from 1e30 stand for infinity": self._shared.constants.has_stand_in,
            "integer inputs have one fixed draw of values": self._problem.ranges,
            "the kernels' hints to the compiler are true": any(h in kernels for h in _HINTS),
            "a program's threads load and store in the order of its text": self._shared.is_in_place,
        }
        return [words for words, applies in applying.items() if applies]

    @cached_property
    def _memories(self) -> list[Memory]:
        """The reference's, and then each plan's."""
        reference = self._problem.reference
        views = {f"input {n}": view for n, view in enumerate(reference.inputs)}
        views |= {weight.name: view for weight, view in reference.weights}
        leaves = {name: self._leaf(name, view) for name, view in views.items()}
        memories = []
        for plan in (reference, *self._problem.plans):
            own = {f"input {n}": view for n, view in enumerate(plan.inputs)} | self._weights(plan)
            given = {view.buffer: leaves[name] for name, view in own.items()}
            memories.append(Memory(plan, given, self._shared, self._lines.note))
        if len({tuple(x.shape for x in memory.outputs) for memory in memories}) > 1:
            raise Unknown("its outputs do not have the reference's shapes")
        return memories

    def _weights(self, plan: Plan) -> dict[str, View]:
        """The plan's view for each of the reference's names, where both lie alike in memory."""
        reference = self._problem.reference
        pairs = pair(*([weight for weight, _ in side.weights] for side in (reference, plan)))
        own = {weight.name: view for weight, view in plan.weights}
        return {
            weight.name: own[pairs[weight.name].name]
            for weight, view in reference.weights
            if weight.name in pairs and _layout(view) == _layout(own[pairs[weight.name].name])
        }

    def _leaf(self, name: str, view: View) -> Contents:
        reference = self._problem.reference
        if "float" in (dtype := reference.buffers[view.buffer].dtype):
            return Contents(partial(formulas.element, name))
        if dtype == "bool":  # The signs of any real numbers, so that the proof is for every mask.
            return Contents(lambda at: scalars.compare("gt", formulas.element(name, at), ZERO))

        def read(address: Index) -> Index:
            if view not in reference.inputs:
                raise Unknown(f"it reads {name}, a weight of integers")
            number = reference.inputs.index(view)
            return indices.lookup(number, address, *self._problem.ranges[number])

        return Contents(read)

    @cached_property
    def _outputs(self) -> list[tuple[int, list[Index], Index]]:
        """Each one's number, its coordinates, and where they are inside it."""

        def coordinates(x: Tensor) -> tuple[list[Index], Index]:
            at = [variable(0, size.high - 1) for size in x.shape]
            return at, indices.within(at, x.shape)

        return [(n, *coordinates(x)) for n, x in enumerate(self._memories[0].outputs)]

    def _formulas(self, number: int, at: list[Index]) -> list[Formula]:
        return [flat(real(memory.outputs[number](at))) for memory in self._memories]

    def _at_tokens(self, point: Example) -> str:
        return (
            f", with {point(self._shared.tokens)} tokens" if self._problem.reference.tokens else ""
        )


def _layout(view: View) -> tuple[object, ...]:
    """The same for any two dense views in row-major order, as loading a weight reshapes it."""
    axes = [(n, step) for n, step in zip(view.shape, view.stride, strict=True) if n != 1]
    size = 1
    for n, step in reversed(axes):
        if step != size or not isinstance(n, int):
            return view.offset, *axes
        size *= n
    return view.offset, size
