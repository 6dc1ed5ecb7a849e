"""Candidates per GPU-hour, with the `rl` profile and cold caches.

    python scripts/throughput.py SOLUTIONS TASKS [--first N] [--sample MANIFEST] > records.jsonl

Each file in SOLUTIONS is verified against the KernelBench task of the same name in TASKS.
MANIFEST gets a sample of them, for another evaluator to be timed on.
"""

import argparse
import json
import statistics
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from timeline import Timeline

from farm import Farm, Record, Submission

SAMPLE = 10


def write_sample(manifest: Path, submissions: list[Submission], records: list[Record]) -> None:
    """The middle one of each tenth by its kernel's time, as a few slow ones weigh on any rate."""
    ranked = sorted(records, key=lambda record: record.l3_time_us or 0)
    parts = np.array_split([record.state_vector for record in ranked], min(SAMPLE, len(ranked)))
    chosen = (submissions[part[len(part) // 2]] for part in parts)
    lines = (json.dumps({"candidate": str(one.candidate), "task": str(one.task)}) for one in chosen)
    manifest.write_text("\n".join(lines))


def repeatability(records: list[Record]) -> str:
    """A task's baseline is timed anew beside each of its candidates."""
    times = defaultdict(list)
    for record in records:
        if record.l3 and record.l3_pass:
            times[record.task_sha256].append(record.l3.shapes[0].baseline.time_us)
    offs = [abs(t / np.median(all_) - 1) for all_ in times.values() if len(all_) > 1 for t in all_]
    words = f"L3 flags {sum(bool(r.l3 and r.l3.flags) for r in records)} candidates"
    if not offs:
        return words
    typical, tail = np.percentile(offs, [50, 95])
    return f"{words}; a baseline is off by {typical:.1%} (median) and {tail:.1%} (95th percentile)"


def main(solutions: Path, tasks: Path, first: int | None, sample: Path | None) -> None:
    submissions = [
        Submission(candidate=path, task=tasks.resolve() / f"{path.stem}.py", state_vector=number)
        for number, path in enumerate(sorted(solutions.resolve().iterdir())[:first])
    ]
    records: list[Record] = []
    with Farm(profile="rl", fresh=True) as farm, Timeline() as timeline:
        start = time.monotonic()
        for record in farm.verify_many(submissions):
            records.append(record)
            print(record.model_dump_json(), flush=True)
        seconds = time.monotonic() - start

    outcomes = Counter(" ".join(filter(None, [r.verdict, r.error_class])) for r in records)
    inputs = [r.l2.inputs for r in records if r.l2 and r.l2_pass]
    report = [
        f"{len(records)} candidates in {seconds:.0f} s on {records[0].hardware}",
        f"{len(records) / seconds * 3600:.0f} an hour",
        ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()),
        f"L2 inputs: median {statistics.median(inputs or [0]):g}, fewest {min(inputs, default=0)}",
        repeatability(records),
        str(timeline),
    ]
    print(*report, sep="\n", file=sys.stderr)
    if sample:
        write_sample(sample, submissions, records)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("solutions", type=Path)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--first", type=int, metavar="N", help="Only so many, by name.")
    parser.add_argument("--sample", type=Path, metavar="MANIFEST")
    main(**vars(parser.parse_args()))
