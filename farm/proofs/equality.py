"""Whether formulas for one output are equal at every coordinate."""

import math
import random
from collections import Counter
from typing import NamedTuple

import numpy as np

from farm.proofs.classes import classes
from farm.proofs.evaluation import Axis, Frame, length
from farm.proofs.formulas import Formula, walk
from farm.proofs.indices import Atom, Index
from farm.proofs.outcomes import Unknown
from farm.proofs.residues import FINITE, UNDEFINED, Residues

# A core's rough rates, which decide how many outputs are compared. So load does not change that.
ELEMENTS_PER_S, POINTS_PER_S = 15 * 10**7, 4 * 10**6
Point = dict[Atom, int]


class Difference(NamedTuple):
    want: Formula
    got: Formula
    point: Point
    is_undefined: bool


def compare(
    want: Formula, gots: list[Formula], at: list[Index], domain: Index, seconds: float
) -> Difference | bool:
    """Where one of `gots` differs. Otherwise, whether every class of outputs was compared."""
    rng = random.SystemRandom()
    gots = [got for got in dict.fromkeys(gots) if got is not want]
    if not gots:
        return True
    every = classes([want, *gots], at, domain, int(seconds * POINTS_PER_S))
    parts = list(walk(want, *gots))
    has_exp = any(x.detail == "exp" for x in parts)
    axes = _affordable(parts, every.axes, seconds * ELEMENTS_PER_S / (1 + has_exp))

    def attempt() -> Difference | None:
        return _first_difference(want, gots, axes, Residues(rng, has_exp=has_exp))

    # A residue can be 0 by chance, so a difference must show twice.
    if not (attempt() and (found := attempt())):
        return every.is_complete and list(map(length, axes)) == list(map(length, every.axes))
    if found.is_undefined:
        read = sorted(x.detail for x in walk(found.got) if x.kind == "undefined" and x.detail)
        cause = f"reads {', or '.join(read)}" if read else "may be infinite or undefined"
        raise Unknown(f"an output {cause}")
    return found


def _affordable(parts: list[Formula], axes: list[Axis], elements: float) -> list[Axis]:
    """The axes, thinned out until evaluating the formulas touches no more than so many elements."""
    uses, axes = Counter(x.free for x in parts), list(axes)
    outer = {atom for axis in axes for atom in axis}

    def cost() -> int:
        return sum(
            times
            * math.prod(length(axis) for axis in axes if not free.isdisjoint(axis))
            * math.prod(atom.high + 1 for atom in free - outer)
            for free, times in uses.items()
        )

    while cost() > elements:
        longest = max(range(len(axes)), key=lambda n: length(axes[n]), default=None)
        if longest is None or (count := length(axes[longest])) == 1:
            raise Unknown("one output takes too long to evaluate")
        kept = np.linspace(count - 1, 0, count // 2).astype(int)
        axes[longest] = {atom: values[kept] for atom, values in axes[longest].items()}
    return axes


def _first_difference(
    want: Formula, gots: list[Formula], axes: list[Axis], numbers: Residues
) -> Difference | None:
    for frame in Frame(numbers, {}).chunks(axes):
        wanted = frame.value(want)
        for got in gots:
            given = frame.value(got)
            undefined = (wanted.kinds == UNDEFINED) | (given.kinds == UNDEFINED)
            unequal = (wanted.digits[0] != given.digits[0]) & (wanted.kinds == FINITE)
            wrong = unequal | undefined | (wanted.kinds != given.kinds)
            if wrong.any():
                where = np.unravel_index(wrong.argmax(), wrong.shape)
                point = {atom: _at(frame.value(atom), where) for axis in axes for atom in axis}
                return Difference(
                    want, got, point, bool(_at(np.broadcast_to(undefined, wrong.shape), where))
                )
    return None


def _at(values: np.ndarray, where: tuple[np.intp, ...]) -> int:
    return int(values[tuple(i % size for i, size in zip(where, values.shape, strict=True))])
