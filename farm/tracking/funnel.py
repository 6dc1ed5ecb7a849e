"""How a set of candidates fared: where they fell and why, and KernelBench's fast_p."""

import polars as pl
from pydantic import BaseModel

from farm.schema.errors import LEVELS, Level
from farm.tracking.leaderboard import SPEEDUP

THRESHOLDS = (0, 0.5, 1, 1.5, 2)


class Gate(BaseModel):
    level: Level
    passed: int
    rejected: dict[str, int]  # By error class, the commonest first.


class FastP(BaseModel):
    """The share that is right and over `p` times as fast as the baseline, averaged over tasks."""

    p: float
    mean: float  # Of each task's candidates.
    best: float  # Of tasks with at least one such candidate.


class Funnel(BaseModel):
    submitted: int
    verdicts: dict[str, int]
    levels: list[Gate]
    fast_p: list[FastP]  # Above 0, only if every right candidate was timed.


def funnel(rows: pl.LazyFrame) -> Funnel:
    passes = [f"{level.lower()}_pass" for level in LEVELS]
    groups = rows.group_by("verdict", "failed_level", "error_class", *passes).len().collect()

    def counts(name: str, among: pl.DataFrame) -> dict[str, int]:
        totals = among.group_by(name).agg(pl.col("len").sum())
        return dict(totals.sort("len", name, descending=[True, False]).iter_rows())

    gates = [
        Gate(
            level=level,
            passed=int(groups.filter(passed)["len"].sum()),
            rejected=counts("error_class", groups.filter(failed_level=level)),
        )
        for level, passed in zip(LEVELS, passes, strict=True)
    ]
    return Funnel(
        submitted=int(groups["len"].sum()),
        verdicts=counts("verdict", groups),
        levels=gates,
        fast_p=_fast_p(rows),
    )


def _fast_p(rows: pl.LazyFrame) -> list[FastP]:
    """What was not judged for correctness counts neither way."""
    fault = (pl.col("verdict") == "rejected") & (pl.col("error_class") != "regression")
    judged = rows.filter(fault | pl.col("l2_pass"), pl.col("verdict") != "error")
    shares = {
        str(p): (~fault & (pl.col(SPEEDUP).fill_null(0) > p if p else True)).mean()
        for p in THRESHOLDS
    }
    untimed = (~fault & pl.col(SPEEDUP).is_null()).any()
    tasks = judged.group_by("task").agg(untimed=untimed, **shares).collect()
    measured = THRESHOLDS[:1] if tasks["untimed"].any() else THRESHOLDS
    columns = {p: tasks[str(p)].to_numpy() for p in measured if len(tasks)}
    return [FastP(p=p, mean=s.mean(), best=(s > 0).mean()) for p, s in columns.items()]
