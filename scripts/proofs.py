"""What the prover says of many candidates, with no GPU.

    python scripts/proofs.py MANIFEST [--arch sm_90] [--profile full] > results.jsonl

It runs L1 and the proof, at the shapes that a GPU would get. No reference is run, as large ones
take a CPU minutes, and so no witness is.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from shapes import built_jobs

from farm.checks.proof.check import check_proof
from farm.schema.config_files import load_options


def main(manifest: Path, arch: str, profile: str) -> None:
    statuses, seconds = Counter[str](), []
    for name, job in built_jobs(manifest, load_options(profile, arch=arch)):
        if isinstance(job, str):
            row = {"status": "not built", "feedback": job}
        else:
            row = (result := check_proof(job)).model_dump()
            seconds += [result.seconds] * (result.status == "proved")
        statuses[row["status"]] += 1
        print(json.dumps({"candidate": name} | row), flush=True)
    median, most = np.percentile(seconds or [np.nan], [50, 90])
    cost = f"a proof's median is {median:.2f} s, and 9 in 10 are under {most:.2f} s"
    print(dict(statuses), cost, file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--arch", default="sm_90")
    parser.add_argument("--profile", default="full")
    main(**vars(parser.parse_args()))
