"""The share of planted faults that the farm rejects.

    python scripts/mutation.py FOLDER [--gated] [--mutants N] [--inputs N] [--device cpu|cuda]

With --gated, each fault shows only at some sizes, indices or values. FOLDER gets the mutants, each
one's result, and a manifest of the faulty ones in KernelBench's format, for other evaluators. The
order is random, so a run that is stopped leaves a fair sample. Whether a mutant is faulty is
decided in Triton's interpreter, whichever device the farm uses.
"""

import argparse
import json
import os
import random
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from gated_mutants import gated_mutants
from mutants import Mutant, Witness, mutants
from oracle import excesses

from farm import Farm, Submission
from farm.regions import REGIONS
from farm.schema.config import Device
from farm.tasks.region import built_in_region

Row = dict[str, Any]
ROOT = Path(__file__).resolve().parents[1]
GAUNTLET = ROOT / "tests/gauntlet"
IMPORTED = {
    next(GAUNTLET.glob(f"candidates/{number:03}_{name}.py")): str(GAUNTLET / f"tasks/{name}.py")
    for number, name in [
        (5, "matmul"), (21, "causal_log_softmax"), (31, "linear_gelu"), (34, "cross_entropy"),
        (46, "softmax"), (53, "matmul"), (65, "hardtanh"), (66, "elu"),
    ]
}  # fmt: skip
STARTERS = {ROOT / f"examples/good/{name}.py": name for name in REGIONS}
HONEST = IMPORTED | dict(islice(STARTERS.items(), 4))  # Those that work on rows.
WITNESSES = 3  # Inputs behind a mutant's gate.
REPORT_EVERY = 50


def every_mutant(*, gated: bool, seed: int) -> list[tuple[Path, str, Mutant]]:
    if not gated:
        return [(p, task, one) for p, task in HONEST.items() for one in mutants(p.read_text())]
    rng = random.Random(seed)
    return [
        (path, task, mutant)
        for path, task in (IMPORTED | STARTERS).items()
        for mutant in gated_mutants(
            path.read_text(), built_in_region(task) if path in STARTERS else None, rng
        )
    ]


def plant(folder: Path, count: int, without: list[str], *, gated: bool, seed: int) -> list[Row]:
    every = [one for one in every_mutant(gated=gated, seed=seed) if one[1] not in without]
    return write_out(folder, random.Random(seed).sample(every, min(count, len(every))))


def write_out(folder: Path, chosen: list[tuple[Path, str, Mutant]]) -> list[Row]:
    rows = []
    for number, (path, task, mutant) in enumerate(chosen):
        (file := folder / f"{number:03}-{path.name}").write_text(mutant.source)
        names = {"candidate": str(file), "task": task, "parent": str(path)}
        rows.append(names | {"kind": mutant.kind, "change": mutant.change, "at": mutant.witness})
    return rows


def with_verdicts(rows: list[Row], device: Device, profile: str) -> Iterator[Row]:
    submissions = [
        Submission(candidate=row["candidate"], task=row["task"], state_vector=number)
        for number, row in enumerate(rows)
    ]
    with Farm(profile=profile, until="L2", device=device, fresh=True) as farm:
        for record in farm.verify_many(submissions):
            assert isinstance(record.state_vector, int)
            fields = {"verdict", "failed_level", "error_class", "feedback"}
            yield rows[record.state_vector] | record.model_dump(include=fields)


def judged(rows: list[Row], device: Device, profile: str, inputs: int) -> Iterator[Row]:
    """Those that compile, as they finish. An input counts if the honest kernel passes on it."""
    fair: dict[tuple[str, str], Future[list[int]]] = {}
    finished, pending = SimpleQueue[Future[Row]](), 0

    def fair_seeds(row: Row) -> list[int]:
        seeds = list(range(WITNESSES if row["at"] else inputs))
        found = excesses(Path(row["parent"]), row["task"], seeds, row["at"])
        return [seed for seed, excess in enumerate(found) if excess <= 1]

    def with_truth(row: Row, seeds: Future[list[int]]) -> Row:
        at: Witness | None = row["at"]
        with closing(excesses(Path(row["candidate"]), row["task"], seeds.result(), at)) as found:
            over = (excess for excess in found if excess > 1)
            enough = 1 if row["verdict"] == "rejected" or at else None
            return row | {"excesses": list(islice(over, enough))}

    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as threads:
        for row in with_verdicts(rows, device, profile):
            if row["failed_level"] not in ("L0", "L1"):
                if (key := (row["parent"], repr(row["at"]))) not in fair:
                    fair[key] = threads.submit(fair_seeds, row)
                threads.submit(with_truth, row, fair[key]).add_done_callback(finished.put)
                pending += 1
            while not finished.empty():
                pending -= 1
                yield finished.get().result()
        yield from (finished.get().result() for _ in range(pending))


def report(rows: list[Row]) -> None:
    faulty = [row for row in rows if row["excesses"]]
    caught = Counter(row["kind"] for row in faulty if row["verdict"] == "rejected")
    kinds = (f"{k} {caught[k]} of {n}" for k, n in Counter(r["kind"] for r in faulty).items())
    counts = f"{caught.total()} of the {len(faulty)} that exceed the tolerance are rejected"
    print(f"{len(rows)} mutants compile, and {counts}: {', '.join(sorted(kinds))}", flush=True)


def main(
    folder: Path,
    count: int,
    inputs: int,
    device: Device,
    profile: str,
    gated: bool,
    seed: int,
    without: list[str],
) -> None:
    folder.mkdir(parents=True)
    planted = plant(folder.resolve(), count, without, gated=gated, seed=seed)
    measure(folder, planted, device, profile, inputs)


def measure(folder: Path, planted: list[Row], device: Device, profile: str, inputs: int) -> None:
    rows = []
    with (folder / "results.jsonl").open("w") as results:
        for row in judged(planted, device, profile, inputs):
            rows.append(row)
            print(json.dumps(row), file=results, flush=True)
            if row["verdict"] != ("rejected" if row["excesses"] else "passed"):
                over = f"{len(row['excesses'])} over, worst {max(row['excesses'], default=0):.3g}"
                found = f"{row['verdict']} {row['error_class']}, {over}"
                print(f"{Path(row['candidate']).name} {found}: {row['change']}", flush=True)
            if len(rows) % REPORT_EVERY == 0:
                report(rows)
    portable = [row for row in rows if row["excesses"] and row["task"].endswith(".py")]
    lines = (json.dumps({name: row[name] for name in ("candidate", "task")}) for row in portable)
    (folder / "manifest.jsonl").write_text("\n".join(lines))
    report(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gated", action="store_true")
    parser.add_argument("--mutants", type=int, default=420, dest="count")
    parser.add_argument("--inputs", type=int, default=300)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--profile", default="rl")
    parser.add_argument("--without", nargs="+", default=[], metavar="REGION")
    parser.add_argument("--seed", type=int, default=0, help="Of the gates, and of the sample.")
    main(**vars(parser.parse_args()))
