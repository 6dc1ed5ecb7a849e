"""What L4's gate would decide among identical engines, by resampling measured ones.

    farm verify KERNEL --serving SETUP --json > record.json
    python scripts/calibrate_l4.py record.json [--per-side N] [--to-confirm N]

SETUP needs `engines_per_side: 12` or more, as the baseline's engines are the identical ones.
"""

import argparse
import random
from collections import defaultdict
from pathlib import Path

import numpy as np

from farm import Record
from farm.config import PRIMARY_CONCURRENCY
from farm.levels.intervals import CONFIDENCE, CONFIRMING_CONFIDENCE, engine_speedup
from farm.results import ServingRun

LEAST_ENGINES = 12
DRAWS = 10_000


def baseline_engines(runs: list[ServingRun]) -> list[list[float]]:
    rates = defaultdict(list)
    for run in runs:
        if (run.side, run.concurrency) == ("baseline", PRIMARY_CONCURRENCY):
            rates[run.engine].append(run.tokens_per_s)
    return list(rates.values())


def bounds(engines: list[list[float]], per_side: int, confidence: float, draws: int) -> np.ndarray:
    """The lower and the upper end of each draw's interval. No engine is on both sides."""
    rng = random.Random(0)
    drawn = (rng.sample(engines, 2 * per_side) for _ in range(draws))
    found = (engine_speedup(both[:per_side], both[per_side:], confidence) for both in drawn)
    return np.array([(interval.lower, interval.upper) for interval in found]).T


def report(engines: list[list[float]], per_side: int, to_confirm: int, draws: int) -> list[str]:
    """A gain multiplies every rate of one side, and so both ends of an interval."""
    lower, upper = bounds(engines, per_side, CONFIDENCE, draws)
    confirming, _ = bounds(engines, to_confirm, CONFIRMING_CONFIDENCE, draws)

    def promoted(gain: float) -> float:
        return float(np.mean(lower * gain > 1) * np.mean(confirming * gain > 1))

    spread = np.std([np.log(rates).mean() for rates in engines], ddof=1)
    return [
        f"{len(engines)} engines differ by {spread:.2%} (standard deviation)",
        f"the interval covers 1.0 in {np.mean((lower <= 1) & (upper >= 1)):.1%} of {draws} draws",
        f"of 2,000 ties, {2000 * promoted(1):.2f} are promoted",
        f"a gain of 5% wins in {np.mean(lower * 1.05 > 1):.0%}, and is promoted in "
        f"{promoted(1.05):.0%}",
        f"the smallest gain that wins 8 times in 10 is {1 / np.quantile(lower, 0.2) - 1:.1%}",
    ]


def main(record: Path, per_side: int, to_confirm: int) -> None:
    l4 = Record.model_validate_json(record.read_bytes()).l4
    if len(engines := baseline_engines(l4.runs if l4 else [])) < LEAST_ENGINES:
        raise SystemExit(f"{record} has {len(engines)} baseline engines, of {LEAST_ENGINES} needed")
    print(*report(engines, per_side, to_confirm, DRAWS), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path)
    parser.add_argument("--per-side", type=int, default=3)
    parser.add_argument("--to-confirm", type=int, default=4)
    main(**vars(parser.parse_args()))
