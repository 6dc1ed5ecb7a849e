"""Whether the deep checks reject each faulty kernel in tests/fault_pairs, and pass its mended twin.

    python scripts/deep_checks.py [--at-once 8] [NAME...] > records.jsonl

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

from farm import Farm, Record

FAULTY = Path(__file__).parents[1] / "tests/fault_pairs"
NAMES = sorted(path.name for path in FAULTY.glob("*_*.*"))


def mend(folder: Path) -> Path:
    shutil.copytree(FAULTY, folder, dirs_exist_ok=True)
    for path in (folder / name for name in NAMES):
        path.write_text(re.sub(r"(FAULTY = \S*?)[Tt]rue", r"\g<1>0", path.read_text()))
    return folder


def task_of(name: str) -> Path | str:
    return FAULTY / f"tasks/{name.split('__')[0]}.py" if "__" in name else "rms_norm"


def verify(farm: Farm, folder: Path, names: list[str], at_once: int) -> list[Record]:
    kind = "faulty" if folder == FAULTY else "mended"

    def one(name: str) -> Record:
        return farm.verify(folder / name, task_of(name), candidate_id=name, state_vector=kind)

    with ThreadPoolExecutor(at_once) as callers:
        calls = [callers.submit(one, name) for name in names]
        for record in (call.result() for call in as_completed(calls)):
            print(record.model_dump_json(), flush=True)
            terms = kind, record.verdict, record.error_class, finder(record)
            print(record.candidate_id, *filter(None, terms), file=sys.stderr)
    return [call.result() for call in calls]


def finder(record: Record) -> str | None:
    return next((name for name, check in (record.deep or {}).items() if check.finding), None)


def passed_plain_l2(record: Record) -> bool:
    return any(check.finding == record.feedback for check in (record.deep or {}).values())


def main(names: list[str], at_once: int) -> int:
    farm = Farm(profile="rl", until="L2", device="cuda", deep=True, fresh=True)
    with tempfile.TemporaryDirectory() as folder, farm:
        mended = verify(farm, mend(Path(folder)), names, at_once)
        faulty = verify(farm, FAULTY, names, len(names))
    rejected = [record for record in faulty if record.verdict == "rejected"]
    passed = [record for record in mended if record.verdict == "passed"]
    costs = [sum(check.seconds for check in (record.deep or {}).values()) for record in mended]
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
    parser.add_argument("--at-once", type=int, default=8, help="Of the twins, which are timed.")
    sys.exit(main(**vars(parser.parse_args())))
