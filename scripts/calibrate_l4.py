"""What L4's gate would decide among identical engines, by resampling measured ones.

    python scripts/calibrate_l4.py [--serving SETUP] [OPTIONS] > runs.jsonl

To see where their spread comes from, take away one source at a time: the choice of cores with
--cores, and in a copy of the set-up, Inductor with `compilation_config: {mode: 0}` or graph
capture with `compilation_config: {cudagraph_mode: NONE}`.
"""

import argparse
import random
import sys
from functools import partial

import numpy as np
from engines import farms_engine, in_turns, running

from farm.checks.benchmark.intervals import CONFIDENCE, CONFIRMING_CONFIDENCE, engine_speedup
from farm.schema.config_files import load_options
from serving.benchmark.gate import rates_by_engine

DRAWS = 10_000


def spread(engines: list[list[float]]) -> str:
    """By analysis of variance. What a turn does to all engines alike moves no comparison."""
    rates = np.log(engines)
    rates -= rates.mean(0)
    count, runs = rates.shape
    means = rates.mean(1, keepdims=True)
    of_a_run = ((rates - means) ** 2).sum() / ((count - 1) * (runs - 1))
    lasting = max(0, means.var(ddof=1) - of_a_run / runs)
    return (
        f"the means of {count} engines differ by {means.std(ddof=1):.2%} (standard deviation): "
        f"{lasting**0.5:.2%} stays with an engine, and each of {runs} runs has {of_a_run**0.5:.2%}"
    )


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

    return [
        f"the interval covers 1.0 in {np.mean((lower <= 1) & (upper >= 1)):.1%} of {draws} draws",
        f"of 2,000 ties, {2000 * promoted(1):.2f} are promoted",
        f"a gain of 5% wins in {np.mean(lower * 1.05 > 1):.0%}, and is promoted in "
        f"{promoted(1.05):.0%}",
        f"the smallest gain that wins 8 times in 10 is {1 / np.quantile(lower, 0.2) - 1:.1%}",
    ]


def main(serving: str, engines: int, runs: int | None, cores: list[int] | None) -> None:
    setup = load_options("full", serving).serving[0]
    if engines < (least := 2 * max(setup.engines_per_side, setup.engines_to_confirm)):
        sys.exit(f"a comparison of {setup.name} takes {least} engines")
    lead = setup.primary_concurrency
    with running(setup, [partial(farms_engine, cores=cores)] * engines) as started:
        made = in_turns(started, lead, runs or setup.runs[lead])
    rates = rates_by_engine(made)
    lines = report(rates, setup.engines_per_side, setup.engines_to_confirm, DRAWS)
    print(spread(rates), *lines, sep="\n", file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serving", default="llama-8b-slice")
    parser.add_argument("--engines", type=int, default=12, help="They must all fit at once.")
    parser.add_argument("--runs", type=int, help="In place of the set-up's number.")
    parser.add_argument("--cores", type=int, nargs="+", help="Keep the started engines on these.")
    main(**vars(parser.parse_args()))
