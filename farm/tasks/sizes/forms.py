"""Telling what a host chooses from what it only works out, on a line of sizes.

A tile's size is chosen, and each of its values is a branch. A grid or a stride follows the sizes,
and shows a branch only where it stops following them, as a capped grid does.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable

from farm.tasks.info import Sizes

# What one call launches, by name: its kernels, grids, constants and other arguments.
Features = dict[str, Hashable]
Form = frozenset[tuple[str, Hashable]]
Line = dict[Sizes, Features]  # In order along its axis.
LAUNCHES, FAILS, DECLINES = "launches of", "fails with", "declines"
_NEAR = 1.26  # A step of a number that counts tiles, where a choice of tile would double.


class Forms:
    """What all the lines so far have shown of each feature."""

    def __init__(self) -> None:
        self.following: set[str] = set()
        self.axes: dict[str, set[int]] = defaultdict(set)  # Those along which it changes.

    def learn(self, line: Line, axis: int) -> None:
        for name in set[str]().union(*line.values()):
            # A kernel's arguments do not change by its absence.
            is_of_the_call = name.startswith((LAUNCHES, FAILS, DECLINES))
            values = {s: f.get(name) for s, f in line.items() if is_of_the_call or name in f}
            if _follows(_runs(line, axis, name)):
                self.following.add(name)
            steps = itertools.pairwise(values.items())
            if any(a != b and _is_straight(low, high, axis) for (low, a), (high, b) in steps):
                self.axes[name].add(axis)

    def caps(self, line: Line, axis: int, base: Sizes) -> Form:
        """The values at which features that follow this axis stay for longer than a tile."""
        straight = {sizes: line[sizes] for sizes in line if _is_straight(sizes, base, axis)}
        runs = {name: _runs(straight, axis, name) for name in self.following}
        return frozenset(
            (name, value) for name in runs if _follows(runs[name]) for value in _held(runs[name])
        )

    def choices(self, features: Features, axes: set[int]) -> Form:
        """Those that are made by any of these axes."""
        return frozenset(
            (name, value)
            for name, value in features.items()
            if name not in self.following and self.axes[name] & axes
        )


def _is_straight(a: Sizes, b: Sizes, axis: int) -> bool:
    """The contract may have moved another axis with this one."""
    return a[:axis] == b[:axis] and a[axis + 1 :] == b[axis + 1 :]


def _runs(line: Line, axis: int, name: str) -> list[tuple[int, list[int]]]:
    """Each value of a positive integer, with the consecutive sizes that have it."""
    values = ((sizes[axis], features.get(name)) for sizes, features in line.items())
    numbers = [(size, value) for size, value in values if type(value) is int and value > 0]
    grouped = itertools.groupby(numbers, lambda pair: pair[1])
    return [(value, [size for size, _ in run]) for value, run in grouped]


def _follows(runs: list[tuple[int, list[int]]]) -> bool:
    steps = {frozenset(pair) for pair in itertools.pairwise(value for value, _ in runs)}
    is_the_size = len({value / size for value, sizes in runs for size in sizes if size}) == 1
    return len(runs) > 1 and (is_the_size or sum(max(s) < _NEAR * min(s) for s in steps) >= 3)


def _held(runs: list[tuple[int, list[int]]]) -> set[int]:
    unit, held = math.gcd(*(value for value, _ in runs)), set()
    for place, (value, sizes) in enumerate(runs):
        tiles = value // unit
        # A first tile lasts for as long as it is large, which is not known.
        longest = tiles / (tiles - 1) if tiles > 1 else 2 if place else math.inf
        if sizes[-1] > _NEAR * longest * sizes[0]:
            held.add(value)
    return held
