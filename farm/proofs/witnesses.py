"""Looks for inputs on which a difference is large, by evaluating both formulas in float64.

It turns one knob at a time: one element, the inputs' scale, or their centre. Each knob tries a
ladder of values, and the values that put each comparison's subject in each of its intervals.
The judge's inputs are secret, so normal values stand in for them.
"""

import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal

import numpy as np
from scipy import special

from farm.proofs.equality import Difference
from farm.proofs.evaluation import AXES, Frame, Integers, scalar, scrambled
from farm.proofs.floats import Floats
from farm.proofs.formulas import Formula, probes, walk
from farm.proofs.indices import variables_of
from farm.proofs.wording import gates
from farm.schema.proofs import Element, Witness

LARGEST = 2.0**20  # Of an element or a centre.
SCALES = 2.0 ** np.arange(-10, 12.5, 0.5)
LARGE = 0.01  # A relative difference.
_ROUNDING, _TINY = 1e-9, 1e-6  # Of float64, with room for cancellation.
_EXTREMES = np.array([1e-30, 1e-12, 1e-6, 1e12])  # No fair inputs, but they show an epsilon.
_DRAWS = 9
_STEPS = 2.0 ** np.arange(-4, 21)
_MOST_ELEMENTS = 4


@dataclass(frozen=True)
class _Knob:
    kind: Literal["element", "scale", "centre", "draw"]
    # It sets the first of these inputs' addresses. The others are 1, so that they are known.
    elements: tuple[tuple[str, int], ...] = ()
    binding: Mapping[Any, int] = field(default_factory=dict, compare=False)  # Of folds' variables.

    @property
    def ladder(self) -> Any:
        return SCALES if self.kind == "scale" else np.concatenate([-_STEPS[::-1], [0], _STEPS])


class Search:
    def __init__(self, difference: Difference, free: Mapping[Hashable, int], shape: str) -> None:
        """`free` has the numbers of the inputs that may be changed, by their names."""
        self._difference, self._free, self._shape = difference, free, shape
        self.has_seen_a_gap = False  # Of any size above rounding.

    def witnesses(self) -> Iterator[Witness]:
        """None if the difference is large on ordinary inputs, as L2 has those."""
        want, got = self._difference[:2]
        if np.median(self._gaps(_Knob("draw"), np.arange(_DRAWS))) > LARGE:
            return
        self._gaps(_Knob("scale"), _EXTREMES)
        cuts: dict[Formula, set[Fraction]] = defaultdict(set)
        for _, subject, cut in gates([*walk(got), *walk(want)]):
            if not any(x.kind == "state" for x in walk(subject)):
                cuts[subject].add(cut)
        whole = [_Knob("scale"), _Knob("centre")]
        aims = [(s, knob) for s in cuts for knob in self._elements_of(s)]
        aims += [(s, knob) for s in cuts if s.kind != "input" for knob in whole]
        for subject, knob in aims:
            targets = [float(probe) for probe in probes(sorted(cuts[subject]))]
            yield from self._showing(knob, self._aimed(knob, subject, targets))
        for knob in [*whole, *self._elements_of(got), *self._elements_of(want)]:
            yield from self._showing(knob, knob.ladder)

    def _elements_of(self, subject: Formula) -> Iterator[_Knob]:
        """With every fold at its first term, and at its last."""
        reads = [x for x in walk(subject) if x.kind == "input" and x.detail in self._free]
        counters = variables_of([subject, *reads]).difference(self._difference.point)
        ends = [{atom: atom.low for atom in counters}, {atom: atom.high for atom in counters}]
        for binding in ends[: bool(reads) + bool(reads and counters)]:
            frame = self._frame(None, binding)
            places = [(x.detail, frame.value(x.operands[0]).item()) for x in reads]
            yield _Knob("element", tuple(dict.fromkeys(places))[:_MOST_ELEMENTS], binding)

    def _frame(self, numbers: Floats | None, binding: Mapping[Any, int], size: int = 1) -> Frame:
        values = {**self._difference.point, **binding}
        return Frame(numbers, {atom: scalar(value) for atom, value in values.items()}, size=size)

    def _values(self, x: Formula, knob: _Knob, settings: Any, binding: Mapping[Any, int]) -> Any:
        """At each setting of the knob."""
        turned = np.reshape(settings, (1,) * (AXES - 1) + (-1,))

        def inputs(name: Hashable, addresses: Integers) -> Any:
            draw = turned << 48 if knob.kind == "draw" else 0
            bits = scrambled(addresses + draw, zlib.crc32(repr(name).encode()) << 32)
            values = special.ndtri((bits + 0.5) / 2**63)
            if name in self._free and knob.kind in ("scale", "centre"):
                return values * turned if knob.kind == "scale" else values + turned
            for n, (planted, address) in enumerate(knob.elements):
                if planted == name:
                    values = np.where(addresses == address, 1.0 if n else turned, values)
            return values

        with np.errstate(all="ignore"):
            values = self._frame(Floats(inputs), binding, len(settings)).value(x)
        return np.broadcast_to(values.ravel(), len(settings))

    def _aimed(self, knob: _Knob, subject: Formula, targets: list[float]) -> Any:
        """Settings at which the subject has those values."""
        if subject.kind == "input":
            return np.array(targets)
        binding = {atom: knob.binding.get(atom, atom.low) for atom in subject.free}
        binding = {atom: n for atom, n in binding.items() if atom not in self._difference.point}
        coarse, found = self._values(subject, knob, knob.ladder, binding), []
        for target in targets:
            for n in np.flatnonzero((coarse[:-1] - target) * (coarse[1:] - target) <= 0)[:2]:
                settings = np.linspace(knob.ladder[n], knob.ladder[n + 1], 17)
                fine = self._values(subject, knob, settings, binding)
                order = np.argsort(fine)
                found.append(np.interp(target, fine[order], settings[order]))
        return np.array(found)

    def _gaps(self, knob: _Knob, settings: Any) -> Any:
        """Relative differences, where both are finite."""
        want, got = (self._values(x, knob, settings, {}) for x in self._difference[:2])
        with np.errstate(all="ignore"):
            gaps = abs(got - want) / (np.maximum(abs(want), abs(got)) + _TINY)
        self.has_seen_a_gap |= bool((gaps > _ROUNDING).any())
        return np.nan_to_num(gaps)

    def _showing(self, knob: _Knob, settings: Any) -> Iterator[Witness]:
        """At the setting with the largest difference, and amid those with a large one."""
        gaps = self._gaps(knob, settings) if len(settings) else settings
        if len(large := np.flatnonzero((gaps > LARGE) & (abs(settings) <= LARGEST))):
            for n in (large[gaps[large].argmax()], large[len(large) // 2]):
                yield self._witness(knob, float(settings[n]))

    def _witness(self, knob: _Knob, setting: float) -> Witness:
        if knob.kind != "element":
            return Witness.model_validate({"shape": self._shape, knob.kind: setting})
        elements = [
            Element(input=self._free[name], address=address, value=1.0 if n else setting)
            for n, (name, address) in enumerate(knob.elements)
        ]
        return Witness(shape=self._shape, elements=tuple(elements))
