"""The geometry of what the pages draw: intervals on a shared scale, and progress over time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import polars as pl
from matplotlib.ticker import MaxNLocator

from farm.schema.record import Record
from farm.schema.results import Interval, primary
from farm.tracking.leaderboard import SPEEDUP

_MAX_POINTS = 200
_TIME_TICKS = 4


def kernel_gain(record: Record) -> Interval | None:
    return record.l3.speedup_vs_baseline if record.l3 else None


def serving_gain(record: Record) -> Interval | None:
    levels = record.l4.concurrencies if record.l4 else []
    return primary(levels).speedup_vs_baseline if levels else None


class Scale:
    """Places ratios from 0 to 100 by their logarithms, with room for 1 and for these intervals."""

    def __init__(self, intervals: Iterable[Interval | None]) -> None:
        ends = [end for i in intervals if i for end in (i.lower, i.value, i.upper) if end > 0]
        self._low = min([1, *ends])
        self._span = math.log(max([1, *ends]) / self._low) or 1

    def __call__(self, ratio: float) -> float:
        return round(100 * math.log(max(ratio, self._low) / self._low) / self._span, 2)


@dataclass(frozen=True)
class Progress:
    """A board's best speedup over time. `x` and `y` run from 0 to 100, from the top left."""

    steps: list[dict[str, Any]]  # Each kernel that was the fastest so far.
    others: list[dict[str, Any]]  # An even sample of all.
    speedups: list[tuple[float, float]]  # Each tick's place and value.
    times: list[tuple[float, str]]
    parity: float  # The baseline's `y`.

    @classmethod
    def of(cls, standings: pl.DataFrame) -> "Progress | None":
        """A source counts as the board ranks it, from when it first came. None if none is timed."""
        speedup, time = pl.col(SPEEDUP), pl.col("first_seen")
        timed = standings.select("record_id", "champion", time, speedup).drop_nulls().sort(time)
        if timed.is_empty():
            return None
        steps = timed.filter(speedup > speedup.cum_max().shift(fill_value=0)).tail(_MAX_POINTS)
        others = timed.gather_every(math.ceil(len(timed) / _MAX_POINTS))
        shown = [1, *steps[SPEEDUP], *others[SPEEDUP]]
        ticks = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(
            min(shown) - 0.01, max(shown) + 0.01
        )
        top, height = float(ticks[-1]), float(ticks[-1] - ticks[0])
        start = timed["first_seen"][0]
        span = max(timed["first_seen"][-1] - start, timedelta(seconds=_TIME_TICKS))
        place = {
            "x": (100 * ((time - start) / span)).round(2),
            "y": (100 * (top - speedup) / height).round(2),
        }
        form = (
            "%-d %b %Y" if span.days > 3 else "%-d %b, %H:%M" + ":%S" * (span.total_seconds() < 600)
        )
        shares = [number / (_TIME_TICKS - 1) for number in range(_TIME_TICKS)]
        return cls(
            steps.with_columns(**place).to_dicts(),
            others.with_columns(**place).to_dicts(),
            [(round(100 * (top - tick) / height, 2), round(tick, 6)) for tick in map(float, ticks)],
            [(100 * share, (start + span * share).strftime(form)) for share in shares],
            round(100 * (top - 1) / height, 2),
        )
