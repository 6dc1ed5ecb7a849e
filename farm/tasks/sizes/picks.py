"""The sizes to test: in and at the edges of each group, beside each limit, and secret ones."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import product

from farm.schema.results import SizeGroup, Survey
from farm.tasks.constants import Constants, integers
from farm.tasks.info import Sizes
from farm.tasks.sizes.space import FEW_TOKENS, SizeSpace

SECRET_SIZES = 6
_PAST_16_BITS = range(2**16 + 3, 2**16 + 2**12, 2)  # And past the limit of a grid's second axis.
_MOST_LIMITS, _MOST_PROGRAM_LIMITS, _MOST_TILES = 24, 3, 8
_MOST_REPEATS = 32  # Independent choices multiply.
_FAR_EDGE = 2**13
_WIDEST_STEP = 2**9  # Tokens into a group. Its last size is tested too.


class Rank(IntEnum):
    """The order of testing. Only the last is left out where time allows for it."""

    INSIDE = 0
    FIRST = 1
    LAST = 2
    OPTIONAL = 3


@dataclass(frozen=True)
class Pick:
    sizes: Sizes
    rank: Rank
    group: int | None = None  # Its place in the survey.
    only_built: bool = False  # The interpreter could not afford it.


def pick_sizes(space: SizeSpace, survey: Survey, constants: Constants, seed: int) -> list[Pick]:
    """L1 and L2 each work them out, from one seed. The survey is only a runner's claim."""
    rng = random.Random(seed)
    secret, picks = list(_secret(space, rng)), list[Pick]()
    many = sum(group.repeats for group in survey.groups) > _MOST_REPEATS
    for number, group in enumerate(survey.groups):
        if group.axis in space.names and space.region.admits(tuple(group.at)):
            ranked = _of_group(space, group, rng, Rank.OPTIONAL if many else Rank.LAST)
            picks += (Pick(sizes, rank, number) for sizes, rank in ranked)
    picks += _beside_limits(space, constants, set(survey.explained))
    picks += _beside_program_limits(space, constants)
    return secret + sorted(picks, key=lambda pick: (pick.rank, math.prod(pick.sizes)))


def _secret(space: SizeSpace, rng: random.Random) -> Iterator[Pick]:
    for number in range(SECRET_SIZES):
        if sizes := space.draw(rng, served=number % 3 == 0):
            yield Pick(sizes, Rank.INSIDE)
    if sizes := space.moved(space.least, 0, rng.choice(_PAST_16_BITS)):
        yield Pick(sizes, Rank.FIRST, only_built=space.device == "cpu")


def _of_group(
    space: SizeSpace, group: SizeGroup, rng: random.Random, repeat_rank: Rank
) -> Iterator[tuple[Sizes, Rank]]:
    axis, base = space.names.index(group.axis), tuple(group.at)
    first, last = group.ranges[0][0], group.ranges[-1][1]
    is_open = space.is_open[axis] and last == space.axes[axis][-1]
    is_whole, is_served = group.launches is None, axis == 0 and base[1:] == space.timed[1:]
    low, high = rng.choice(group.ranges[: 1 if is_open else None])
    if is_open:
        high = min(high, _past(space, axis, low, rng))
        low = max(low, high * 15 // 16)
    high = min(high, low + _WIDEST_STEP) if axis == 0 else high
    inside = space.at_least(axis, rng.randint(low, max(low, high)))
    # An edge is mostly a whole tile or one more, and these are the other tails of a tile of 4.
    below = inside - (inside - (2 if group.repeats else 3)) % 4
    ragged = (size for size in (below, below + 4) if first < size <= last)
    inside = next((size for size in ragged if size in space.axes[axis]), inside)
    far_end = Rank.OPTIONAL if is_open and space.device == "cpu" else Rank.LAST
    if not group.repeats:
        # A branch on the tokens' remainder has ranges at any size.
        ends = (end for own in group.ranges for end in own)
        ranks = {end: Rank.LAST if axis or end <= _FAR_EDGE // 4 else Rank.OPTIONAL for end in ends}
        ranks |= {last: far_end, first: Rank.FIRST}
        ranks[inside] = ranks.get(inside, Rank.LAST) if is_whole else Rank.INSIDE
    elif is_whole and axis:  # A constant that suits only narrow rows shows here.
        ranks = {last: max(far_end, repeat_rank)}
    elif is_served and not is_whole:
        ranks = {inside: Rank.INSIDE}
    else:
        ranks = {last if axis and not is_open else first: repeat_rank}
    for size, rank in ranks.items():
        if (axis or size < space.axes[0][-1] or not is_open) and (
            sizes := space.moved(base, axis, size)
        ):
            yield sizes, rank


def _past(space: SizeSpace, axis: int, edge: int, rng: random.Random) -> int:
    """Far enough that a capped grid has lost a whole tile, and no further, for the cost."""
    factor = rng.uniform(1.6, 2.4) if edge < _FAR_EDGE else rng.uniform(1.1, 1.2)
    return space.at_least(axis, edge * factor, rng.randrange(2, 6))


def _beside_limits(space: SizeSpace, constants: Constants, explained: set[int]) -> Iterator[Pick]:
    """For the limits that no launch shows: those in a kernel, and any that the search missed."""
    limits = constants.kernel_limits | (constants.host_limits - explained)
    base = (space.at_least(0, FEW_TOKENS), *space.smallest[1:])
    for axis, legal in enumerate(space.axes):
        # Rows of a table may launch alike, and so be no edges.
        for key in integers(constants.keys & explained):
            if (axis or key <= _WIDEST_STEP) and (sizes := space.moved(base, axis, key)):
                yield Pick(sizes, Rank.LAST)
        within = [limit for limit in integers(limits) if legal[0] < limit <= legal[-1]]
        for limit in within[-_MOST_LIMITS:]:
            ranks = dict.fromkeys((space.at_least(axis, limit, n) for n in (-1, 1)), Rank.OPTIONAL)
            ranks[limit] = Rank.FIRST if limit in constants.keys else Rank.OPTIONAL
            # So that an index, too, is past it.
            ranks[space.at_least(axis, limit + 2)] = Rank.INSIDE
            for size, rank in ranks.items():
                if sizes := space.moved(base, axis, size):
                    yield Pick(sizes, rank)


def _beside_program_limits(space: SizeSpace, constants: Constants) -> Iterator[Pick]:
    """These count tiles, and any power of two in its text may be the tile's size."""
    tiles = [n for n in integers(constants.every) if n > 1 and n.bit_count() == 1][:_MOST_TILES]
    limits = [limit for limit in integers(constants.program_limits) if limit > 1]
    for limit, tile, axis in product(limits[-_MOST_PROGRAM_LIMITS:], tiles, range(len(space.axes))):
        past = space.at_least(axis, (limit + 1) * tile + 1)
        for size in [past, *[limit * tile] * (limit in constants.keys)]:
            sizes = space.moved(space.least, axis, size)
            if sizes and size >= limit * tile and space.fits(sizes):
                yield Pick(sizes, Rank.FIRST)
