"""Finding a candidate's branches: the groups of sizes at which its host code launches alike.

The search walks lines, on which one axis changes. A line is sampled, and then bisected wherever two
neighbours differ. Each new branch is the start of further lines, along the other axes.
"""

import itertools
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from functools import cache
from typing import NamedTuple

from farm.schema.errors import shorten
from farm.schema.results import MAX_GROUPS, MAX_NAME, MAX_RANGES, SizeGroup, Survey
from farm.tasks.constants import Constants, integers
from farm.tasks.info import Sizes
from farm.tasks.sizes.forms import DECLINES, Features, Form, Forms, Line
from farm.tasks.sizes.space import FEW_TOKENS, SizeSpace

_SLOW_CALL_S = 0.002
_MOST_BISECTIONS = 400  # On one line. A branch on a remainder has an edge at every size.
_MOST_HINTS = 64


class _Path(NamedTuple):
    base: Sizes
    axis: int
    fine: bool = False


class _Stretch(NamedTuple):
    """The sizes of one line that have one form."""

    path: _Path
    ranges: list[tuple[int, int]]
    form: Form  # What sets it apart on its line.
    features: Features  # At its first size.
    varying: frozenset[str]  # On its line.


class _OutOfTime(Exception):
    pass


def find_groups(
    space: SizeSpace, constants: Constants, launches_at: Callable[[Sizes], Features], seconds: float
) -> Survey:
    return _Search(space, constants, launches_at, seconds).run()


class _Search:
    def __init__(
        self,
        space: SizeSpace,
        constants: Constants,
        launches_at: Callable[[Sizes], Features],
        seconds: float,
    ) -> None:
        self._space, self._constants, self._seconds = space, constants, seconds
        self._launches_at, self._start = cache(launches_at), time.process_time()
        self._forms = Forms()
        self._stretches: list[_Stretch] = []

    def run(self) -> Survey:
        cut_short = None
        try:
            self._walk_lines()
        except _OutOfTime:
            cut_short = f"the search for them ended after {self._seconds:g} s"
        groups = sorted(self._groups(), key=lambda group: group.repeats)
        if len(groups) > MAX_GROUPS:
            cut_short = f"only {MAX_GROUPS} of {len(groups)} groups are kept"
        return Survey(groups=groups[:MAX_GROUPS], explained=self._explained(), cut_short=cut_short)

    def _walk_lines(self) -> None:
        paths, later = deque(self._first_paths()), self._later_paths()
        walked, branches = set[Hashable](), set[Hashable]()
        for path in paths:  # One line may be too short to show that a number follows the sizes.
            self._forms.learn(self._sampled(path), path.axis)
            if self._is_slow:
                break
        while path := paths.popleft() if paths else next(later, None):  # type: ignore[assignment]
            base, axis, _ = path
            if (key := (axis, base[:axis], base[axis + 1 :])) in walked:
                continue
            walked.add(key)
            for stretch in self._walk(path):
                self._stretches.append(stretch)
                if stretch.varying and (branch := self._branch(stretch)) not in branches:
                    branches.add(branch)
                    first, last = stretch.ranges[0]
                    size = first if axis else min(max(first, FEW_TOKENS), last)
                    paths += self._across(self._space.moved(base, axis, size), axis)

    def _first_paths(self) -> Iterator[_Path]:
        """Through small sizes, where a group is cheapest to test, and through the served ones."""
        space = self._space
        for start in (space.smallest, space.timed):
            if base := space.moved(start, 0, space.at_least(0, FEW_TOKENS)):
                yield from (_Path(base, axis, fine=True) for axis in range(len(base)))

    def _later_paths(self) -> Iterator[_Path]:
        """A branch on two sizes shows on no line that misses the first."""
        space, constants = self._space, self._constants
        keys = integers(constants.keys & constants.host_limits)[::-1]
        others = integers((constants.host_limits | constants.tabled) - set(keys))[::-1]
        few = (space.at_least(0, FEW_TOKENS), *space.smallest[1:])
        yield from self._across(max(space.fixed), 0)
        for hint, axis in itertools.product(keys + others, range(len(few))):
            for step in (0, 1) if hint in space.axes[axis] else ():
                size = space.at_least(axis, hint, step)
                yield from self._across(space.moved(few, axis, size), axis)

    def _across(self, base: Sizes | None, axis: int) -> list[_Path]:
        return [_Path(base, other) for other in range(len(base)) if other != axis] if base else []

    def _walk(self, path: _Path) -> list[_Stretch]:
        axis, line = path.axis, self._sampled(path)
        self._forms.learn(line, axis)
        breaks = self._forms.breaks(line, axis, path.base)
        found = {sizes[axis]: (sizes, features) for sizes, features in line.items()}

        @cache
        def form_at(size: int) -> Form:
            sizes, features = found[size]
            return self._forms.choices(features, {axis}) | breaks(sizes, features)

        gaps, calls = deque(itertools.pairwise(found)), 0
        while gaps and calls < _MOST_BISECTIONS:
            low, high = gaps.popleft()
            middle = min(self._space.at_least(axis, (low + high) / 2), self._before(axis, high))
            if middle > low and form_at(low) != form_at(high):
                calls += 1
                for point in self._line(path, [middle]).items():
                    found[middle] = point
                    gaps += [(low, middle), (middle, high)]
        ranges: dict[Form, list[tuple[int, int]]] = {}
        for form, run in itertools.groupby(sorted(found), form_at):
            sizes = list(run)
            ranges.setdefault(form, []).append((sizes[0], sizes[-1]))
        shared = frozenset.intersection(*ranges) if ranges else frozenset()
        varying = frozenset(name for form in ranges for name, _ in form - shared)
        return [
            _Stretch(path, own, form - shared, found[own[0][0]][1], varying)
            for form, own in ranges.items()
        ]

    def _branch(self, stretch: _Stretch) -> Hashable:
        """The same on every line, unless the other sizes have a part in it, as in a table."""
        axis = stretch.path.axis
        axes = {axis}.union(*(self._forms.axes[name] for name in stretch.varying))
        ends = (stretch.ranges[0][0], stretch.ranges[-1][1]) if axes != {axis} else None
        return axis, ends, stretch.form, self._forms.choices(stretch.features, axes)

    def _groups(self) -> Iterator[SizeGroup]:
        """Each branch once, and again beside each other set of constants, or the served sizes."""
        space, every_axis = self._space, set(range(len(self._space.axes)))
        branches, known = set[Hashable](), set[Hashable]()
        for stretch in self._stretches:
            (base, axis, _), ranges, form = stretch.path, stretch.ranges, stretch.form
            is_served = axis == 0 and base[1:] == space.timed[1:] and bool(stretch.varying)
            # A line with no branch matters for its far end, which the tokens do not have.
            whole = axis if axis and not stretch.varying else None
            constants = self._forms.choices(stretch.features, every_axis), form, whole, is_served
            repeats = (branch := self._branch(stretch)) in branches
            again = constants[0] in known and not is_served and whole is None
            if DECLINES in stretch.features or (repeats and (again or constants in known)):
                continue
            branches.add(branch)
            known.update((constants, constants[0]))
            half, words = MAX_RANGES // 2, sorted(f"{name}={value}" for name, value in form)
            launches = shorten(", ".join(words) or "the rest", MAX_NAME // 2)
            yield SizeGroup(
                axis=space.names[axis],
                ranges=ranges if len(ranges) <= MAX_RANGES else ranges[:half] + ranges[-half:],
                at=list(base),
                launches=launches if stretch.varying else None,
                repeats=repeats,
            )

    def _explained(self) -> list[int]:
        """The host's limits that are an edge of a group, or a value that it launches with."""
        shown = set[Hashable]()
        for stretch in self._stretches:
            for low, high in stretch.ranges if stretch.varying else []:
                shown.update(range(self._before(stretch.path.axis, low), low + 1), (high, high + 1))
            shown.update(value for _, value in stretch.form)
        return integers(self._constants.host_limits & shown)

    @property
    def _is_slow(self) -> bool:
        calls = self._launches_at.cache_info().currsize
        return calls > 20 and time.process_time() - self._start > _SLOW_CALL_S * calls

    def _sampled(self, path: _Path) -> Line:
        space, constants, axis = self._space, self._constants, path.axis
        legal = space.axes[axis]
        hints = integers(constants.host_limits | constants.tabled)[-_MOST_HINTS:]
        edges = [2**power for power in range(legal[-1].bit_length())] + hints
        sizes = {legal[0], legal[-1]}
        if path.fine and not self._is_slow:
            edges += integers(constants.every)[-_MOST_HINTS:] + [3 * edge for edge in edges]
            sizes.update(space.usual[axis], legal[:: len(legal) // 64 + 1] if axis else legal[:16])
        sizes.update(space.at_least(axis, edge, step) for edge in edges for step in (-1, 0, 1))
        return self._line(path, sorted(sizes))

    def _line(self, path: _Path, sizes: list[int]) -> Line:
        line = {}
        for point in filter(None, (self._space.moved(*path[:2], size) for size in sizes)):
            if time.process_time() - self._start > self._seconds:
                raise _OutOfTime
            line[point] = self._launches_at(point)
        return line

    def _before(self, axis: int, size: int) -> int:
        return self._space.at_least(axis, size, -1)
