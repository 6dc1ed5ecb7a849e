"""Candidates per GPU-hour, through each way in, with cold caches. The worst gap comes first.

    farm up --gateway PORT
    python scripts/throughput.py FOLDER [WORKLOAD...] [--way api|cli|gateway|job] [--first N]

A workload is one of workloads.py's, or NAME=MANIFEST for public code. FOLDER gets each run's
records, and a manifest of ten candidates on which to time another evaluator.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from local_cluster import BIN
from timeline import Timeline
from workloads import WORKLOADS, write

from farm import Farm, Record, Submission
from farm.submit.manifest import read_manifest

SAMPLE = 10
TARGETS = {  # Candidates an hour.
    "sweep": 35_000, "rl-step": 20_000, "rms-norm": 15_000, "experts": 900, "dlblas": 2_700,
    "expert-corpus": 924,
}  # fmt: skip


@cache
def status() -> dict[str, Any]:
    return json.loads(subprocess.check_output([BIN / "farm", "status", "--json"]))


def submissions_in(manifest: Path) -> list[Submission]:
    return [line for line in read_manifest(manifest, None) if isinstance(line, Submission)]


def by_api(manifest: Path, profile: str, *, gateway: bool = False) -> list[Record]:
    if gateway and not status()["gateway_url"]:
        sys.exit("the farm has no gateway: run `farm up --gateway PORT`")
    address = status()["gateway_url"] if gateway else None
    with Farm(profile=profile, fresh=True, address=address) as farm:
        return list(farm.verify_many(submissions_in(manifest)))


def by_command(manifest: Path, profile: str, *, job: bool = False) -> list[Record]:
    command = [str(BIN / "farm"), "verify", "--batch", manifest.name, "--profile", profile]
    command += ["--fresh", "--json", "--fail-on", "error"]
    environment = dict(os.environ)
    if job:
        environment["RAY_AUTH_TOKEN_PATH"] = status()["token_path"]
        submit = [str(BIN / "ray"), "job", "submit", "--address", status()["jobs_url"]]
        command = [*submit, "--working-dir", ".", "--", *command]
    done = subprocess.run(command, cwd=manifest.parent, env=environment, stdout=subprocess.PIPE)
    lines = done.stdout.splitlines()
    return [Record.model_validate_json(line) for line in lines if line.startswith(b"{")]


WAYS: dict[str, Callable[[Path, str], list[Record]]] = {
    "api": by_api,
    "cli": by_command,
    "gateway": partial(by_api, gateway=True),
    "job": partial(by_command, job=True),
}


def write_sample(sample: Path, manifest: Path, records: list[Record]) -> None:
    """The middle one of each tenth by its kernel's time, as a few slow ones weigh on any rate."""
    times = {Path(r.candidate_path or "").name: r.l3_time_us or 0 for r in records}
    ranked = sorted(submissions_in(manifest), key=lambda s: times.get(Path(s.candidate).name, 0))
    parts = np.array_split(range(len(ranked)), min(SAMPLE, len(ranked)))
    chosen = (ranked[part[len(part) // 2]] for part in parts)
    sample.write_text("\n".join(s.model_dump_json(include={"candidate", "task"}) for s in chosen))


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


def details(records: list[Record]) -> list[str]:
    outcomes = [record.error_class or record.verdict for record in records]
    wrong = sum(
        isinstance(record.tags, dict) and record.tags.get("expected", got) != got
        for record, got in zip(records, outcomes, strict=True)
    )
    inputs = [r.l2.inputs for r in records if r.l2 and r.l2_pass] or [0]
    builds_s = [r.l1.seconds for r in records if r.l1] or [0]
    tally = ", ".join(f"{count} {outcome}" for outcome, count in Counter(outcomes).most_common())
    return [
        f"{tally}; {wrong} not as expected",
        "L1: median {:.2g} s, 9 in 10 under {:.2g} s".format(*np.percentile(builds_s, [50, 90])),
        f"L2 inputs: median {statistics.median(inputs):g}, fewest {min(inputs)}",
        repeatability(records),
    ]


def main(folder: Path, workloads: list[str], ways: list[str], first: int, profile: str) -> None:
    rows = []
    for name, _, public in (workload.partition("=") for workload in workloads):
        entries = [] if public else list(islice(WORKLOADS[name](), first))
        own = write(entries, folder.resolve() / name)
        manifest = Path(public).resolve() if public else own
        for way in ways or WAYS:
            with Timeline() as timeline:
                start = time.monotonic()
                records = WAYS[way](manifest, profile)
                seconds = time.monotonic() - start
            lines = (f"{record.model_dump_json()}\n" for record in records)
            (folder / f"{name}-{way}.jsonl").write_text("".join(lines))
            rate = len(records) / seconds * 3600
            share = rate / TARGETS[name] if name in TARGETS else np.inf
            row = f"{name} by {way}: {len(records)} in {seconds:.1f} s, {rate:.0f} an hour"
            row += f", {share:.0%} of its target" * (name in TARGETS)
            print(row, *details(records), timeline, sep="\n  ", file=sys.stderr)
            rows.append((share, row))
        write_sample(folder / f"{name}-sample.jsonl", manifest, records)
    print(*(row for _, row in sorted(rows)), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument(
        "--way", choices=WAYS, action="append", dest="ways", help="By default, all."
    )
    parser.add_argument("--first", type=int, metavar="N", help="Of each of workloads.py's.")
    parser.add_argument("--profile", default="rl")
    main(**vars(parser.parse_args()))
