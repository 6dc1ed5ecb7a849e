"""Whether the deep checks reject each faulty kernel in tests/twins, and pass its mended twin.

    python scripts/deep_checks.py [--at-once 4] [NAME...] > records.jsonl

It needs a GPU. A kernel's task is rms_norm, unless its name starts with another's and `__`.
"""

import argparse
import re
import shutil
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from farm import Farm, Record, Submission

FAULTY = Path(__file__).parents[1] / "tests/twins"
NAMES = sorted(path.name for path in FAULTY.glob("*_*.*"))


def twins(names: list[str], mended: Path) -> list[Submission]:
    """Fills the folder with the mended ones."""
    shutil.copytree(FAULTY, mended, dirs_exist_ok=True)
    submissions = []
    for name in names:
        text = (FAULTY / name).read_text()
        (mended / name).write_text(re.sub(r"(FAULTY = \S*?)[Tt]rue", r"\g<1>0", text))
        task = FAULTY / f"tasks/{name.split('__')[0]}.py" if "__" in name else "rms_norm"
        submissions += [
            Submission(candidate=folder / name, task=task, candidate_id=name, state_vector=kind)
            for kind, folder in {"faulty": FAULTY, "mended": mended}.items()
        ]
    return submissions


def finder(record: Record) -> str | None:
    return next((name for name, check in (record.deep or {}).items() if check.finding), None)


def passed_plain_l2(record: Record) -> bool:
    return any(check.finding == record.feedback for check in (record.deep or {}).values())


def main(names: list[str], at_once: int) -> int:
    records: dict[str, list[Record]] = {"faulty": [], "mended": []}
    farm = Farm(profile="rl", until="L2", device="cuda", deep=True, fresh=True)
    with tempfile.TemporaryDirectory() as folder, farm, ThreadPoolExecutor(at_once) as callers:
        calls = [callers.submit(farm.verify, **dict(each)) for each in twins(names, Path(folder))]
        for record in (call.result() for call in as_completed(calls)):
            records[str(record.state_vector)].append(record)
            print(record.model_dump_json(), flush=True)
            terms = record.state_vector, record.verdict, record.error_class, finder(record)
            print(record.candidate_id, *filter(None, terms), file=sys.stderr)
    rejected = [record for record in records["faulty"] if record.verdict == "rejected"]
    passed = [record for record in records["mended"] if record.verdict == "passed"]
    costs = [sum(check.seconds for check in (r.deep or {}).values()) for r in records["mended"]]
    print(
        f"{len(rejected)} of {len(names)} faulty kernels are rejected, "
        f"{sum(map(passed_plain_l2, rejected))} of them after passing plain L2.\n"
        f"{len(passed)} of their twins pass. Their checks take {statistics.median(costs):.1f} s "
        f"(median), and {max(costs):.1f} s at most.",
        file=sys.stderr,
    )
    return len(rejected) + len(passed) < 2 * len(names)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--at-once", type=int, default=4, help="The sanitizers take a core each.")
    sys.exit(main(**vars(parser.parse_args())))
