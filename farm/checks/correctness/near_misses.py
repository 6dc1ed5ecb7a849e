"""A closer look where a candidate nearly failed.

A kernel that rounds through a narrower type is over the tolerance only at some sizes of its
inputs, and the families have few sizes. Each input here is still drawn anew.
"""

import random
from collections.abc import Iterator
from dataclasses import replace

from farm.checks.correctness.trials import Trial

NEAR = 0.25  # Of the tolerance. Honest rounding stays far below it.
PROMISING = 0.75
FIRST_SHARE = 0.3  # Of the inputs. The rest are tried only if one of these was promising.
MOST_SCALE = 8
LEADS = 4


def follow_up(
    tried: list[tuple[Trial, float]], families: list[str], count: int, rng: random.Random
) -> Iterator[Trial]:
    """The caller adds each trial to `tried`, with its deviation in tolerances."""
    may_scale = {"times 30", "times 1e-3"} <= set(families)
    for number in range(count):
        kinds = {(t.case.shape.label, t.family): (t, e) for t, e in sorted(tried, key=_excess)}
        leads = sorted(kinds.values(), key=_excess)[-LEADS:]
        if _excess(leads[-1]) < (NEAR if number < FIRST_SHARE * count else PROMISING):
            return
        [(lead, excess)] = rng.choices(leads, [excess**3 for _, excess in leads])
        scale = lead.scale * (2 ** rng.uniform(-2, 2) if may_scale and excess <= 1 else 1)
        scale = min(max(scale, 1 / MOST_SCALE), MOST_SCALE)
        yield replace(lead, scale=scale, watch="memory", partial=False)


def _excess(tried: tuple[Trial, float]) -> float:
    return tried[1]
