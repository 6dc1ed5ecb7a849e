"""Telling what a host chooses from what it only works out, on a line of sizes.

A tile's size is chosen, and each of its values is a branch. A grid or a stride follows the sizes,
and shows a branch only where it stops following them, as a capped grid does, or one that
rounds down in one bucket.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from farm.tasks.info import Sizes

# What one call launches, by name: its kernels, grids, constants and other arguments.
Features = dict[str, Hashable]
Form = frozenset[tuple[str, Hashable]]
Line = dict[Sizes, Features]  # In order along its axis.
LAUNCHES, FAILS, DECLINES = "launches of", "fails with", "declines"
_NEAR = 1.26  # A step of a number that counts tiles, where a choice of tile would double.
_GUESSES, _LEAST_POINTS = 4, 8


class _Rule(NamedTuple):
    """So many for each tile that covers a multiple of the size, or a constant."""

    unit: int = 0
    factor: int = 1
    tile: int = 1
    plus: int = 0

    def at(self, size: int) -> int:
        return self.unit * -(-size * self.factor // self.tile) + self.plus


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

    def breaks(self, line: Line, axis: int, base: Sizes) -> Callable[[Sizes, Features], Form]:
        """Gives the features that follow the sizes, and at these do not follow them as usual."""
        straight = {sizes: line[sizes] for sizes in line if _is_straight(sizes, base, axis)}
        runs = {name: _runs(straight, axis, name) for name in self.following}
        held = {name: _held(own) if _follows(own) else set() for name, own in runs.items()}
        alike: dict[Form, Line] = defaultdict(dict)
        for sizes, features in straight.items():
            alike[self.choices(features, {axis})][sizes] = features

        @cache
        def rule_for(name: str, choices: Form) -> _Rule | None:
            own = _runs(alike[choices], axis, name)
            return _rule(
                [(s, value) for value, sizes in own if value not in held[name] for s in sizes]
            )

        def at(sizes: Sizes, features: Features) -> Iterator[tuple[str, Hashable]]:
            choices = self.choices(features, {axis})
            for name in held.keys() & features.keys() if _is_straight(sizes, base, axis) else ():
                if (value := features[name]) in held[name]:
                    yield name, value
                elif type(value) is int and (rule := rule_for(name, choices)):
                    usual = rule.at(sizes[axis])
                    yield from [(name, "more" if value > usual else "fewer")] * (value != usual)

        return lambda sizes, features: frozenset(at(sizes, features))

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
    numbers = [(size, value) for size, value in values if type(value) is int and value * size > 0]
    grouped = itertools.groupby(numbers, lambda pair: pair[1])
    return [(value, [size for size, _ in run]) for value, run in grouped]


def _follows(runs: list[tuple[int, list[int]]]) -> bool:
    steps = {frozenset(pair) for pair in itertools.pairwise(value for value, _ in runs)}
    is_the_size = len({value / size for value, sizes in runs for size in sizes}) == 1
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


def _rule(points: list[tuple[int, int]]) -> _Rule | None:
    """What gives the value at most of these sizes, if anything does. The largest show it best."""
    if len(points) < _LEAST_POINTS:
        return None
    values = [value for _, value in points]
    guesses = [_Rule(plus=statistics.mode(values))]
    for (size, value), unit in itertools.product(
        points[-_GUESSES:], {1, math.gcd(*values), min(values)}
    ):
        guesses.append(_Rule(unit, *Fraction(value, unit * size).as_integer_ratio()))
        guesses.append(_Rule(unit, 1, round(size * unit / value) or 1))
    hits = {}
    for rule in dict.fromkeys(guesses):
        hits[rule] = sum(rule.at(size) == value for size, value in points)
        if hits[rule] == len(points):
            break
    best = max(hits, key=hits.__getitem__)
    return best if 2 * hits[best] > len(points) else None
