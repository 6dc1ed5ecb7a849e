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

from shapes import shapes_only

from farm import Submission
from farm.checks.compile import compile_candidate
from farm.checks.deep.static import check_statically
from farm.host import hardware
from farm.judge.job import Job
from farm.sandbox.device_context import DeviceContext, DeviceContextOwner
from farm.schema.config_files import load_options
from farm.submit.manifest import read_manifest
from farm.submit.submission import prepare


def check(submission: Submission, device_context: DeviceContext, arch: str) -> dict[str, Any]:
    request = prepare(submission, "static")
    assert request.candidate and request.task and request.dsl
    task_info, options = shapes_only(request.task), load_options("rl", arch=arch)
    job = Job(
        request.id, request.candidate, request.dsl, request.task, task_info, options, device_context
    )
    if failure := compile_candidate(job).failure:
        return {"outcome": "not built", "feedback": failure.feedback}
    result = check_statically(job)
    outcome = "finding" if result.finding else "warning" if result.warnings else "clean"
    return {"outcome": outcome, **result.model_dump()}


def main(manifest: Path, arch: str) -> None:
    owner, rows = DeviceContextOwner(hardware.this_cpu(), []), []
    try:
        for submission in read_manifest(manifest, None):
            assert isinstance(submission, Submission), submission
            rows.append(
                {"candidate": str(submission.candidate)}
                | check(submission, owner.device_context, arch)
            )
            print(json.dumps(rows[-1]), flush=True)
    finally:
        owner.close()
    seconds = [float(row["seconds"]) for row in rows if "seconds" in row]
    cost = f"median {statistics.median(seconds):.2f} s, longest {max(seconds):.1f} s"
    print(dict(Counter(row["outcome"] for row in rows)), cost, file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--arch", default="sm_90")
    main(**vars(parser.parse_args()))
