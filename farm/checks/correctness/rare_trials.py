"""Which of the rare families L2 tries, at what sizes of their values and indices."""

import random
from collections.abc import Iterator, Sequence
from itertools import product

from farm.checks.correctness.trials import Trial, repeatable, with_several_tokens
from farm.tasks.constants import Constants, integers
from farm.tasks.info import Case, Lookup, TaskInfo
from farm.tasks.inputs import rare

# Solutions to benchmarks often write 1e9 for infinity, and no value of theirs need pass that.
IMPORTED_SCALE = 2**24
_TINIEST = 2.0**-40
_LARGEST_TABLE = 2**34  # Elements. Only a limit in the candidate's text takes an index so far.
_MOST_CONSTANT_TRIALS, _MOST_INDEX_LIMITS = 16, 6
_FACTORS, _MOST_FACTORS = (2.0**-10, 2.0**20), 3  # That are planted among scales.
_POISONED_SHAPES, _BLOCK_TRIALS = 3, 3


def rare_trials(
    cases: list[Case],
    task_info: TaskInfo,
    lookups: Sequence[Lookup],
    constants: Constants,
    rng: random.Random,
) -> Iterator[Trial]:
    cheap = repeatable(cases)
    several = with_several_tokens(cheap)
    trials = list(_magnitudes(cheap, task_info, constants, rng))
    poisoned = rng.sample(several, min(_POISONED_SHAPES, len(several)))
    trials += [Trial(case, rare.POISONED) for case in poisoned]
    trials += [Trial(poisoned[0], rare.ONLY_PADDING)]
    trials += [Trial(rng.choice(cheap), rare.BLOCKS) for _ in range(_BLOCK_TRIALS)]
    trials += [trial for lookup in lookups for trial in _far(cases, lookup, constants, rng)]
    return (trial for trial in trials if trial.family in task_info.domain.families)


def farthest(case: Case, lookup: Lookup) -> Trial:
    return Trial(case, rare.FAR, lookup=lookup, skipped=lookup.most_skipped(case))


def _magnitudes(
    cases: list[Case], task_info: TaskInfo, constants: Constants, rng: random.Random
) -> Iterator[Trial]:
    """One argument at a time, as a product of two large ones is seldom well conditioned."""
    largest = task_info.domain.largest
    for focus, most in largest.items():
        top = min(most, IMPORTED_SCALE) if task_info.imported else most
        between = (2 ** rng.uniform(power, power + 3) for power in (13, 16))
        scales = [
            (rare.THOUSANDS, min(most, 2 ** rng.uniform(11, 13))),
            *((rare.HUGE, scale) for scale in (*between, top) if scale <= top),
            (rare.TINY, _TINIEST * 2 ** rng.uniform(0, 12)),
            # So that a softmax of their product stays soft.
            (rare.OPPOSED, 2 ** rng.uniform(20, 22)),
        ]
        for family, scale in scales:
            yield Trial(rng.choice(cases), family, scale=scale, focus=focus)
    # A float may reach a comparison as an argument. An integer is far more often a size.
    others = {number for number in constants.every - constants.limits if isinstance(number, float)}
    limits = sorted(constants.limits, key=lambda n: (isinstance(n, int), -n))
    numbers = [*limits, *sorted(others, reverse=True)]
    pairs = [(n, focus) for n in numbers for focus, most in largest.items() if n <= 4 * most]
    for number, focus in pairs[:_MOST_CONSTANT_TRIALS]:
        yield Trial(rng.choice(cases), rare.CONSTANTS, scale=number, focus=focus)
    factors = [n for n in limits if isinstance(n, float) and _FACTORS[0] <= n <= _FACTORS[1]]
    for number, focus in product(factors[:_MOST_FACTORS], task_info.domain.scales):
        yield Trial(rng.choice(cases), rare.CONSTANTS, scale=number, focus=focus)


def _far(
    cases: list[Case], lookup: Lookup, constants: Constants, rng: random.Random
) -> Iterator[Trial]:
    def reach(case: Case) -> tuple[int, int]:
        rows = lookup.most_skipped(case)
        elements = min(rows * max(case.inputs[n].stride[0] for n in lookup.tables), 2**32)
        return elements, -case.nbytes

    cheap = repeatable(cases)
    yield farthest(max([case for case in cases if case.shape.cheap] or cases, key=reach), lookup)
    yield farthest(case := max(cheap, key=lookup.most_skipped), lookup)
    most, utmost = lookup.most_skipped(case), lookup.most_skipped(case, _LARGEST_TABLE)
    limits = [limit for limit in integers(constants.limits) if 1 < limit < utmost]
    for rows in [int(most ** rng.uniform(0.5, 1)), *limits[-_MOST_INDEX_LIMITS:]]:
        yield Trial(case, rare.FAR, lookup=lookup, skipped=lookup.aligned(case, rows))
