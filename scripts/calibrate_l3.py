"""How often L3 tells a kernel from itself, how well its time repeats, and whether it finds 3%.

    FARM_HOME=$(mktemp -d) python scripts/calibrate_l3.py [OPTIONS] [VALUES...]

The kernel doubles so many float32 values, and is its own task's reference. The slower one first
doubles 3% of them in vain, at the last size, where a second launch counts for least. The profile is
`rl`, with as many rounds as `full` unless told otherwise.
"""

import argparse
import statistics
import tempfile

import numpy as np
import yaml

from farm import Farm, Record, Submission
from farm.config_files import load_options
from farm.results import Interval

VALUES = [2**19, 2**23, 2**28]
TASK = """import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x * 2
get_inputs = lambda: [torch.randn({values})]
get_init_inputs = list
"""
CANDIDATE = """import torch
class ModelNew(torch.nn.Module):
    def forward(self, x):
        {first}
        return x * 2
"""
IN_VAIN = "x[-len(x) * 3 // 100 :] * 2"  # The end, so that it leaves nothing useful in the cache.


def timed(farm: Farm, first: str, values: int, runs: int, idle: bool) -> list[Record]:
    one = Submission(candidate=CANDIDATE.format(first=first), task=TASK.format(values=values))
    batches = [[one]] * runs if idle else [[one] * runs]
    records = [record for batch in batches for record in farm.verify_many(batch)]
    if failed := next((record for record in records if record.verdict != "passed"), None):
        raise SystemExit(f"{failed.verdict}: {failed.feedback}")
    return records


def speedups(records: list[Record]) -> list[Interval]:
    return [shape.speedup_vs_baseline for r in records if r.l3 for shape in r.l3.shapes]


def farm_with(rounds: int) -> Farm:
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        yaml.dump(load_options("rl").profile.model_dump() | {"l3_rounds": rounds}, file)
        return Farm(file.name, allow_library=True, fresh=True)


def main(sizes: list[int], runs: int, rounds: int, idle: bool) -> None:
    with farm_with(rounds) as farm:
        for values in sizes:
            records = timed(farm, "pass", values, runs, idle)
            times = np.array([record.l3_time_us for record in records])
            typical, tail = np.percentile(abs(times / np.median(times) - 1), [50, 95])
            told = sum(not speedup.lower <= 1 <= speedup.upper for speedup in speedups(records))
            print(
                f"{np.median(times):.4g} µs: called faster or slower than itself {told} times in "
                f"{runs}; off its median by {typical:.1%} (median) and {tail:.1%} (95th percentile)"
            )
        planted = speedups(timed(farm, IN_VAIN, sizes[-1], max(1, runs // 5), idle))
    found = sum(speedup.upper < 1 for speedup in planted)
    slowdown = 1 / statistics.median(speedup.value for speedup in planted) - 1
    print(
        f"the planted slowdown reads {slowdown:.1%}, and is found {found} times in {len(planted)}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=VALUES, metavar="VALUES")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=load_options("full").profile.l3_rounds)
    parser.add_argument("--idle", action="store_true", help="one at a time, and not all at once")
    main(**vars(parser.parse_args()))
