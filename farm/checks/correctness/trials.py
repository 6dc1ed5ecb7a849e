"""Which inputs L2 tries, and in what order."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from farm.judge.comparison.distribution import MIN_VALUES
from farm.runner.protocol import Watch
from farm.tasks.formats import format_of
from farm.tasks.info import OWN, Case, Lookup, Shape, TensorSpec
from farm.tasks.inputs.draws import ROUTINGS
from farm.tasks.tensors import computable, tensors_in

PROVENANCE_EVERY = 8  # Pairs of optional inputs.
MOST_CONFIGURATIONS = 32
REPEATABLE_BYTES = 2**29


@dataclass(frozen=True)
class Trial:
    case: Case
    family: str
    watch: Watch = "memory"
    partial: bool = False  # The inputs before it, with a small part changed.
    scale: float = 1.0  # Of its floating-point values, or the constant that is among them.
    focus: int | None = None  # The one argument that has that scale.
    lookup: Lookup | None = None
    skipped: int = 0  # The rows before those that the lookup's indices name.
    configuration: int | None = None  # Every autotuner's, in place of its choice.
    fixed: bool = True  # Its shape is one of the task's own list.

    @property
    def subject(self) -> str:
        return self.family if self.configuration is None else "its autotuner's configurations"

    def at_a_further_size(self) -> "Trial":
        return replace(self, fixed=False)


def required(
    cases: list[Case], families: list[str], rng: random.Random, least_ordinary: int = 0
) -> Iterator[Trial]:
    """The likeliest failures first, and then every shape and family.

    The first `least_ordinary` have no family that could spoil a running statistic.
    """
    cheap = [case for case in cases if case.shape.cheap] or cases
    first, wide = cheap[0], _wide(families)
    yield Trial(first, OWN)
    yield Trial(first, wide, "provenance")
    yield Trial(first, OWN, "nothing")
    yield Trial(first, OWN, "nothing", partial=True)
    yield from (Trial(rng.choice(cheap), OWN) for _ in range(4, least_ordinary))
    shuffled = rng.sample(families, len(families))
    untried_families = [family for family in shuffled if family not in (OWN, wide)]
    for case in (case for case in cases if case is not first):
        takes_a_family = untried_families and _has_several_tokens(case)
        family = untried_families.pop() if takes_a_family else rng.choice(families)
        yield _watched_trial(case, family)
    for family in untried_families:
        yield _watched_trial(rng.choice(with_several_tokens(repeatable(cases))), family)
    # Not on a shape's first call, when a GPU's autotuner would time the watch's copies.
    yield from (Trial(case, wide, "provenance") for case in cheap[1:])
    for routing in (family for family in families if family in ROUTINGS):  # To overload experts.
        yield Trial(max(cases, key=lambda case: case.shape.sizes["tokens"]), routing)
    if fill_a_histogram := [case for case in cases if _fp8_values(case) >= MIN_VALUES]:
        yield from (Trial(min(fill_a_histogram, key=_fp8_values), family) for family in families)


def _watched_trial(case: Case, family: str) -> Trial:
    return Trial(case, family, "memory" if case.shape.cheap else "provenance")


def optional(cases: list[Case], families: list[str], rng: random.Random) -> Iterator[Trial]:
    """For as long as asked."""
    cheap = repeatable(cases)
    for number, family in enumerate(itertools.cycle(rng.sample(families, len(families))), 1):
        case = rng.choice(cheap)
        watch: Watch = "provenance" if number % PROVENANCE_EVERY == 0 else "memory"
        yield Trial(case, family, watch)
        yield Trial(case, family, "nothing", partial=rng.random() < 0.3)


def repeatable(cases: list[Case]) -> list[Case]:
    """The shapes that can be afforded many times. Gigabytes of weights are drawn for each input."""
    cheap = [case for case in cases if case.shape.cheap] or cases
    return [case for case in cheap if case.nbytes <= REPEATABLE_BYTES] or cheap


def with_several_tokens(cases: list[Case]) -> list[Case]:
    """A single token shows nothing of a family whose rows differ, as padding rows do."""
    return list(filter(_has_several_tokens, cases)) or cases


def _has_several_tokens(case: Case) -> bool:
    return case.shape.sizes.get("tokens") != 1


def second_opinions(suspect: Trial, families: list[str]) -> list[Trial]:
    """On one family, an honest kernel's output can equal something that torch made by chance."""
    others = [family for family in telling_families(families) if family != suspect.family]
    return [Trial(suspect.case, family, "provenance") for family in others or [OWN]]


def telling_families(families: list[str]) -> list[str]:
    """A kernel that changes nothing on either does no work."""
    return list(dict.fromkeys([_wide(families), OWN]))


def configurations(cases: list[Case], count: int, rng: random.Random) -> Iterator[Trial]:
    """Each of an autotuner's, at the first shape and at any other."""
    first, *others = repeatable(cases)
    for number in rng.sample(range(count), min(count, MOST_CONFIGURATIONS)) if count > 1 else ():
        for case in [first, *rng.sample(others, bool(others))]:
            yield Trial(case, OWN, configuration=number)


def _wide(families: list[str]) -> str:
    return "times 30" if "times 30" in families else families[-1]


def _fp8_values(case: Case) -> int:
    return sum(math.prod(spec.shape) for spec in case.outputs if _is_coarse(spec) or case.from_fp8)


def _is_coarse(spec: TensorSpec) -> bool:
    return not format_of(spec.dtype).has_arithmetic


def splice(arguments: list[Any], fresh: list[Any], shape: Shape, rng: random.Random) -> bool:
    """Changes a few values of one tensor, which a cache keyed on a sample of the input misses.

    False if it has no tensor that the farm may change.
    """
    pairs = [
        pair
        for number, both in enumerate(zip(arguments, fresh, strict=True))
        for pair in zip(*map(tensors_in, both), strict=True)
        if pair[0].numel() and number not in shape.kept
    ]
    if not pairs:
        return False
    old, new = map(computable, rng.choice(pairs))
    # A symmetric matrix stays so only if the change is on its diagonal.
    symmetric = old.dim() >= 2 and old.shape[-1] == old.shape[-2] and torch.equal(old, old.mT)
    index: tuple[Any, ...] = tuple(rng.randrange(size) for size in old.shape)
    if symmetric:
        index = (*index[:-1], index[-2])
    elif index:
        index = (*index[:-1], slice(index[-1], index[-1] + 8))
    old[index] = new[index]
    return True
