"""Whether a task's reference is random, and how much of its draws its outputs show."""

import pickle
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from farm.judge.comparison.deviation import deviation, rms, tolerance
from farm.judge.comparison.random_outputs import NEAR, distance
from farm.schema.errors import invalid_task
from farm.tasks.execution import attempt
from farm.tasks.formats import format_of
from farm.tasks.info import Case, Randomness, Shape
from farm.tasks.inputs.seeds import default_generators
from farm.tasks.noise import Draws, ExtremeDraws, Picks, SameDraws, ValidDraws
from farm.tasks.reference import Reference
from farm.tasks.task import Outputs
from farm.tasks.tensors import same_bits, tensors_in

_RUNS = 24  # One in which a fair coin always falls alike has a chance of 1e-7.
_SEED = 2


def find_randomness(
    reference: Reference, arguments: list[Any], first: Outputs
) -> Randomness | None:
    """`first` is an earlier answer to those arguments."""
    run = partial(reference.as_timed, arguments)
    before = _generators_state()
    if not _differ(first, run()):
        if _generators_state() == before:
            return None
        # A sampler may be nearly certain of its pick, and a network may forget its initial state.
        is_float = all(output.is_floating_point() for output in first)
        if is_float and not any(_differ(first, run()) for _ in range(_RUNS)):
            return None
    with reference.drawing(SameDraws(_SEED)):
        if _differ(ref := run(), run()):
            raise invalid_task(
                "the reference gives different outputs for one input and one seed "
                "(does it keep state from call to call, or race?)"
            )
        exact = attempt(partial(reference.exact, arguments))
    if reference.task.requires:
        raise invalid_task(f"the reference is random, so it cannot be {reference.task.requires}")
    sizes = list(map(rms, ref))
    noise = max(distance(run(), ref, sizes) for _ in range(2))
    return Randomness(
        masked=_two_valued(reference, run),
        categorical=not first[0].is_floating_point() and _is_categorical(run, first),
        # Some fused ops draw in a way of their own, which cannot be replayed.
        replays_in_float64=bool(exact and distance(exact, ref, sizes) <= 4 * NEAR * noise),
    )


def fair_families(reference: Reference, case: Case, own: list[Any]) -> list[str]:
    """On `ties`, samplers that keep k values and that keep all equal ones differ in everything."""
    picks = not format_of(case.outputs[0].dtype).is_float
    families = [family for family in reference.task.families if not (picks and family == "ties")]
    return families if _takes_any_values(reference, case.shape, own) else []


def _takes_any_values(reference: Reference, shape: Shape, own: list[Any]) -> bool:
    """False for a sampler that is given probabilities, which no general family keeps valid."""
    rows = [t.float() for t in tensors_in(own) if t.is_floating_point() and t.shape[-1:] > (1,)]
    if any((t >= 0).all() and ((t.sum(-1) - 1).abs() < 0.01).all() for t in rows):
        return False
    negated = reference.draw(shape, "negated", _SEED)
    with ValidDraws():
        return bool(attempt(partial(reference.as_timed, negated)))


def _generators_state() -> list[object]:
    states = [generator.get_state().numpy().tobytes() for generator in default_generators()]
    return [*states, random.getstate(), pickle.dumps(np.random.get_state())]


def _differ(first: Outputs, second: Outputs) -> bool:
    return any(
        not same_bits(a, b) and deviation(b, a, a, rms(a)).value > tolerance(a.dtype)
        for a, b in zip(first, second, strict=True)
    )


def _two_valued(reference: Reference, run: Callable[[], Outputs]) -> frozenset[int]:
    """Fair coins mix the draws far more than a small rate of dropout does."""

    def outputs(draws: Draws | None) -> Outputs:
        with reference.drawing(draws):
            return run()

    def find() -> frozenset[int]:
        high, low = outputs(ExtremeDraws(1)), outputs(ExtremeDraws(0))
        numbers = {n for n, output in enumerate(high) if output.is_floating_point()}
        for draws in [None, ExtremeDraws(0.5)] * _RUNS:
            if numbers:
                got = outputs(draws)
                numbers = {n for n in numbers if _is_either(got[n], high[n], low[n])}
        return frozenset(numbers if any(not same_bits(high[n], low[n]) for n in numbers) else ())

    return attempt(find) or frozenset()


def _is_either(got: torch.Tensor, high: torch.Tensor, low: torch.Tensor) -> bool:
    """Within a step, as a GPU's dropout rounds its scale in its own way."""
    step = 2 * torch.finfo(got.dtype).eps
    got, high, low = got.float(), high.float(), low.float()
    slack = step * (high.abs() + low.abs())
    return bool((torch.minimum((got - high).abs_(), (got - low).abs_()) <= slack).all())


def _is_categorical(run: Callable[[], Outputs], first: Outputs) -> bool:
    """No pick may depend on an earlier one."""
    weights: list[torch.Tensor] = []
    for _ in range(_RUNS):
        with Picks(first[0].shape) as picks:
            outputs = run()
        if not picks.are(outputs):
            return False
        weights = [*weights[:1], torch.cat(picks.weights)]
        if not same_bits(weights[0], weights[-1]):
            return False
    return True
