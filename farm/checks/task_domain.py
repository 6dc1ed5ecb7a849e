"""Which rare families a task can be judged on, and how large its values and its batch may be."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from farm.tasks import TaskSource
from farm.tasks.execution import attempt
from farm.tasks.formats import format_of
from farm.tasks.info import OWN, Case, Domain, Randomness
from farm.tasks.inputs import rare
from farm.tasks.reference import Reference
from farm.tasks.tensors import bytes_in, tensors_in

# Of 2. At the first, a row's squares still have a finite sum in float32.
_EXPONENTS = (48, 24, 18, 13, 11, 9)
_MARGIN = 2
_MOST_ARGUMENTS = 4
_MOST_TOKENS, _MOST_SEQUENCES = 2**20, 2**13
_SEED = 4


def find_domain(
    reference: Reference,
    cases: list[Case],
    families: list[str],
    trying: Callable[[str], bool],
    source: TaskSource,
    random: Randomness | None,
) -> Domain:
    """`families` are the ordinary ones that it has been found to take."""
    task, case = reference.task, cases[0]
    # Its own rule may be absolute, and only the deviation rule knows what extreme values excuse.
    allowed = [] if task.check_outputs or random else task.rare_families
    own = reference.draw(case.shape, OWN, _SEED)
    scalable, is_masked = _scalable(own, case), any(map(rare.has_minus_infinity, tensors_in(own)))
    scales = tuple(n for n in sorted(case.shape.kept) if _is_a_scale(own[n]))
    is_wide = all(t.dtype != torch.float16 for n in scalable for t in tensors_in(own[n]))
    del own  # It may be a fifth of the GPU's memory.
    domain = Domain(scales=scales, by_token=_by_token([one.inputs for one in cases], cases))
    takes_large = "times 30" in families or "times 30" not in task.families
    if takes_large and set(rare.MAGNITUDES) & set(allowed) and trying(rare.HUGE):
        largest = {n: _largest_scale(reference, case, n) for n in scalable}
        domain = replace(domain, largest={n: scale for n, scale in largest.items() if scale})
    has_rows = rare.POISONED in allowed and trying(rare.POISONED)
    has_rows = has_rows and _ignores_padding(reference, cases, domain)
    holds = {
        **dict.fromkeys(rare.MAGNITUDES, bool(domain.largest)),
        rare.CONSTANTS: bool(domain.largest or scales),
        rare.OPPOSED: len(domain.largest) > 1 and is_wide and rare.TINY in allowed,
        **dict.fromkeys(rare.PADDED, has_rows),
        rare.BLOCKS: is_masked,
        rare.FAR: True,
    }
    # Where rows interact, the reference's memory may grow with the square of their number.
    most = _MOST_SEQUENCES if task.decodes else _MOST_TOKENS
    fixed = max(_tokens(one) for one in cases)
    return replace(
        domain,
        families=tuple(family for family in allowed if holds[family]),
        most_tokens=most if has_rows or not source.source else fixed,
    )


def _scalable(arguments: list[Any], case: Case) -> list[int]:
    """The largest arguments that have a range to cover. FP8's is within the ordinary families."""

    def has_range(argument: Any) -> bool:
        formats = [format_of(tensor.dtype) for tensor in tensors_in(argument) if tensor.dim()]
        return bool(formats) and all(one.is_float and one.has_arithmetic for one in formats)

    places = [
        n for n, given in enumerate(arguments) if n not in case.shape.kept and has_range(given)
    ]
    return sorted(places, key=lambda n: -bytes_in(arguments[n]))[:_MOST_ARGUMENTS]


def _is_a_scale(argument: Any) -> bool:
    is_float = isinstance(argument, torch.Tensor) and argument.dtype == torch.float32
    return is_float and bool((argument > 0).all())


def _largest_scale(reference: Reference, case: Case, focus: int) -> float | None:
    def draw(scale: float) -> list[Any]:
        return reference.draw_rare(case.shape, rare.HUGE, _SEED, Domain(), scale, focus)

    def takes(scale: float) -> bool:
        arguments = draw(scale)
        return reference.is_tame(arguments) and _non_finite(reference.as_timed(arguments)) <= usual

    most = min(torch.finfo(tensor.dtype).max for tensor in tensors_in(draw(1)[focus])) / 6
    usual = attempt(lambda: _non_finite(reference.as_timed(draw(1)))) or 0
    scales = (2.0**exponent for exponent in _EXPONENTS if 2**exponent < most)
    return next((s for s in scales if attempt(partial(takes, _MARGIN * s))), None)


def _non_finite(outputs: list[torch.Tensor]) -> int:
    floats = (output for output in outputs if format_of(output.dtype).is_float)
    testable = (o if format_of(o.dtype).has_arithmetic else o.half() for o in floats)
    return sum(output.numel() - int(output.isfinite().count_nonzero()) for output in testable)


def _ignores_padding(reference: Reference, cases: list[Case], domain: Domain) -> bool:
    """Whether each output has a row for each token, which NaN in the later rows leaves finite."""
    case = max((one for one in cases if one.shape.cheap), key=_tokens, default=cases[0])
    by_token = _by_token([one.outputs for one in cases], cases)
    if reference.task.canonical or len(by_token) < len(case.outputs):
        return False

    def holds() -> bool:
        arguments = reference.draw_rare(case.shape, rare.POISONED, _SEED, domain)
        live = rare.count_live(arguments, domain.by_token)
        outputs = reference.as_timed(arguments)
        return live is not None and not _non_finite([output[:live] for output in outputs])

    return bool(attempt(holds))


def _by_token(specs: list[list[Any]], cases: list[Case]) -> frozenset[int]:
    """Of each case's tensors, those whose first size is the number of tokens at every shape."""
    rows = [
        {number for number, spec in enumerate(own) if spec.shape[:1] == (_tokens(case),)}
        for own, case in zip(specs, cases, strict=True)
    ]
    return frozenset(set.intersection(*rows))


def _tokens(case: Case) -> int:
    tokens = case.shape.sizes.get("tokens")
    return tokens if isinstance(tokens, int) else 0
