"""What the static check says of many candidates, with no GPU.

    python scripts/static_check.py MANIFEST [--arch sm_90] > results.jsonl

It runs L1 and the check, at the shapes that a GPU would get. No reference is run, as large ones
take a CPU minutes.
"""

import argparse
import json
import statistics
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from shapes import built_jobs

from farm.checks.deep.static import check_statically
from farm.judge.job import Job
from farm.schema.config_files import load_options


def check(job: Job | str) -> dict[str, Any]:
    if isinstance(job, str):
        return {"outcome": "not built", "feedback": job}
    result = check_statically(job)
    outcome = "finding" if result.finding else "warning" if result.warnings else "clean"
    return {"outcome": outcome, **result.model_dump()}


def main(manifest: Path, arch: str) -> None:
    rows = []
    for name, job in built_jobs(manifest, load_options("rl", arch=arch)):
        rows.append({"candidate": name} | check(job))
        print(json.dumps(rows[-1]), flush=True)
    seconds = [float(row["seconds"]) for row in rows if "seconds" in row]
    cost = f"median {statistics.median(seconds):.2f} s, longest {max(seconds):.1f} s"
    print(dict(Counter(row["outcome"] for row in rows)), cost, file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--arch", default="sm_90")
    main(**vars(parser.parse_args()))
