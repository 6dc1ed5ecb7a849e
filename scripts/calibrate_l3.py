"""How often L3 tells a kernel from itself, how well its time repeats, and whether it finds 3%.

    FARM_HOME=$(mktemp -d) python scripts/calibrate_l3.py [OPTIONS] KERNEL SIZE > records.jsonl

The kernel is its own task's reference. `double` doubles SIZE float32 values, and `product`
multiplies square matrices of that size. `planted` is `double` on 3% more values than it needs. The
profile is `rl`, with as many rounds as `full` unless told otherwise.
"""

import argparse
import sys
import tempfile

import numpy as np
import yaml

from farm import Farm, Record, Submission
from farm.schema.config_files import load_options

PROGRAM = """import torch
n = {size}
class {name}(torch.nn.Module):
    def forward(self, x):
        return {output}
get_inputs = lambda: [torch.randn({shape})]
get_init_inputs = list
"""
# The input's shape, the reference's output, and the candidate's.
KERNELS = {
    "double": ("n", "x * 2", "x * 2"),
    "product": ("n, n", "x @ x", "x @ x"),
    "planted": ("n * 103 // 100", "x[:n] * 2", "(x * 2)[:n]"),
}


def submission(kernel: str, size: int) -> Submission:
    shape, *outputs = KERNELS[kernel]
    task, candidate = (
        PROGRAM.format(size=size, name=name, output=output, shape=shape)
        for name, output in zip(("Model", "ModelNew"), outputs, strict=True)
    )
    return Submission(candidate=candidate, task=task)


def farm_with(rounds: int) -> Farm:
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        yaml.dump(load_options("rl").profile.model_dump() | {"l3_rounds": rounds}, file)
        return Farm(file.name, allow_library=True, fresh=True)


def report(records: list[Record]) -> str:
    times = np.array([record.l3_time_us for record in records])
    typical, tail, most = np.percentile(abs(times / np.median(times) - 1), [50, 95, 100])
    speedups = [shape.speedup_vs_baseline for r in records if r.l3 for shape in r.l3.shapes]
    faster, slower = sum(s.lower > 1 for s in speedups), sum(s.upper < 1 for s in speedups)
    return (
        f"{np.median(times):.4g} µs, and off that median by {typical:.2%} (median), {tail:.2%} "
        f"(95th percentile) and {most:.2%} (at most)\n"
        f"{1 / np.median([s.value for s in speedups]):.4f} times the reference's time, and called "
        f"faster {faster} and slower {slower} times in {len(records)}"
    )


def main(kernel: str, size: int, runs: int, rounds: int, idle: bool) -> None:
    one = submission(kernel, size)
    with farm_with(rounds) as farm:
        batches = [[one]] * runs if idle else [[one] * runs]
        records = [record for batch in batches for record in farm.verify_many(batch)]
    print(*(record.model_dump_json() for record in records), sep="\n")
    if failed := next((record for record in records if record.verdict != "passed"), None):
        sys.exit(f"{failed.verdict}: {failed.feedback}")
    print(report(records), file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernel", choices=KERNELS)
    parser.add_argument("size", type=int)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=load_options("full").profile.l3_rounds)
    parser.add_argument("--idle", action="store_true", help="one at a time, and not all at once")
    main(**vars(parser.parse_args()))
