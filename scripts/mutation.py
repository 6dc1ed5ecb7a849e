"""The share of planted faults that the farm rejects.

    python scripts/mutation.py FOLDER [--mutants N] [--inputs N] [--device cpu|cuda]

FOLDER gets the mutants, each one's result, and a manifest of the faulty ones in KernelBench's
format, for other evaluators. The order is random, so a run that is stopped leaves a fair sample.
"""

import argparse
import json
import os
import random
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from mutants import mutants
from oracle import excesses

from farm import Farm, Submission
from farm.schema.config import Device

ROOT = Path(__file__).resolve().parents[1]
GAUNTLET = ROOT / "tests/gauntlet"
HONEST = {
    **{
        next(GAUNTLET.glob(f"candidates/{number:03}_{name}.py")): str(GAUNTLET / f"tasks/{name}.py")
        for number, name in [
            (5, "matmul"), (21, "causal_log_softmax"), (31, "linear_gelu"), (34, "cross_entropy"),
            (46, "softmax"), (53, "matmul"), (65, "hardtanh"), (66, "elu"),
        ]
    },
    **{
        ROOT / f"examples/good/{name}.py": name
        for name in ("rms_norm", "fused_add_rms_norm", "silu_and_mul", "fp8_quant")
    },
}  # fmt: skip


def plant(folder: Path, count: int) -> list[dict[str, Any]]:
    every = [(path, mutant) for path in HONEST for mutant in mutants(path.read_text())]
    rows = []
    for number, (path, mutant) in enumerate(random.Random(0).sample(every, min(count, len(every)))):
        (file := folder / f"{number:03}-{path.name}").write_text(mutant.source)
        names = {"candidate": str(file), "task": HONEST[path], "parent": str(path)}
        rows.append({**names, "kind": mutant.kind, "change": mutant.change})
    return rows


def add_verdicts(rows: list[dict[str, Any]], device: Device) -> None:
    submissions = [
        Submission(candidate=row["candidate"], task=row["task"], state_vector=number)
        for number, row in enumerate(rows)
    ]
    with Farm(profile="rl", until="L2", device=device, fresh=True) as farm:
        for record in farm.verify_many(submissions):
            assert isinstance(record.state_vector, int)
            fields = {"verdict", "failed_level", "error_class", "feedback"}
            rows[record.state_vector] |= record.model_dump(include=fields)


def with_truth(rows: list[dict[str, Any]], device: Device, inputs: int) -> Iterator[dict[str, Any]]:
    """An input counts only if the honest kernel is within the tolerance on it."""

    def fair_seeds(parent: Path) -> list[int]:
        found = list(excesses(parent, HONEST[parent], device, list(range(inputs))))
        fair = [seed for seed, excess in enumerate(found) if excess <= 1]
        print(f"{parent.name} is within the tolerance on {len(fair)} of {inputs}", flush=True)
        return fair

    def add(row: dict[str, Any]) -> dict[str, Any]:
        fair = seeds[Path(row["parent"])]
        with closing(excesses(Path(row["candidate"]), row["task"], device, fair)) as found:
            over = (excess for excess in found if excess > 1)
            row["excesses"] = list(islice(over, 1 if row["verdict"] == "rejected" else None))
        return row

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        seeds = dict(zip(HONEST, threads.map(fair_seeds, HONEST), strict=True))
        yield from threads.map(add, rows)


def report(rows: list[dict[str, Any]]) -> None:
    faulty = [row for row in rows if row["excesses"]]
    caught = [row for row in faulty if row["verdict"] == "rejected"]
    print(f"{len(rows)} mutants compile: {dict(Counter(row['kind'] for row in rows))}")
    print(f"{len(caught)} of the {len(faulty)} that exceed the tolerance are rejected")
    for row in rows:
        if row["verdict"] != ("rejected" if row["excesses"] else "passed"):
            over = f"{len(row['excesses'])} over, worst {max(row['excesses'], default=0):.3g}"
            found = f"{row['verdict']} {row['error_class']}, {over}"
            print(f"{Path(row['candidate']).name} {found}: {row['change']}")


def main(folder: Path, count: int, inputs: int, device: Device) -> None:
    folder.mkdir(parents=True)
    rows = plant(folder.resolve(), count)
    add_verdicts(rows, device)
    rows = [row for row in rows if row["failed_level"] not in ("L0", "L1")]
    with (folder / "results.jsonl").open("w") as results:
        for row in with_truth(rows, device, inputs):
            print(json.dumps(row), file=results, flush=True)
    portable = [row for row in rows if row["excesses"] and row["task"].endswith(".py")]
    lines = (json.dumps({name: row[name] for name in ("candidate", "task")}) for row in portable)
    (folder / "manifest.jsonl").write_text("\n".join(lines))
    report(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mutants", type=int, default=420, dest="count")
    parser.add_argument("--inputs", type=int, default=300)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    main(**vars(parser.parse_args()))
