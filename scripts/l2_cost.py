"""What L1 and L2 cost for each region's starter, here and in an earlier checkout.

    python scripts/l2_cost.py [--device cpu|cuda] [--runs 3] [--against CHECKOUT] [REGION...]

A level's cost is the median of its wall times, with one verification at a time on the device.
The checkouts take turns, region by region, and each verifies its own starter.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


def serve(device: str, runs: int) -> None:
    """In the checkout that is the working directory. It uses only what every version has."""
    sys.path[:0] = [".", "tests", "scripts"]
    from harness import EXAMPLES, Bench  # type: ignore[import-not-found]

    from farm.checks.base import Check
    from farm.host import hardware
    from farm.sandbox.device_context import DeviceContextOwner

    seconds: dict[str, list[float]] = {}
    shipped = Check.run

    def timed(check: Check, *arguments: Any) -> Any:
        start, result = time.monotonic(), shipped(check, *arguments)
        seconds.setdefault(check.name, []).append(time.monotonic() - start)
        return result

    Check.run = timed  # type: ignore[method-assign,assignment]
    found = hardware.gpu("0") if device == "cuda" else hardware.this_cpu()
    with closing(DeviceContextOwner(found, [])) as owner:
        bench = Bench(owner.device_context)
        for region in map(str.strip, sys.stdin):
            seconds.clear()
            starter = EXAMPLES / f"good/{region}.py"
            records = [bench.verify(starter, profile={"l2_inputs": 100}) for _ in range(runs)]
            bench.judge.rest()
            medians = {level: statistics.median(times) for level, times in seconds.items()}
            failures = [record.feedback for record in records if record.verdict != "passed"]
            print(json.dumps(medians | {"failures": failures}), flush=True)


def main(regions: list[str], device: str, runs: int, against: Path | None) -> None:
    from farm.regions import REGIONS

    command = [sys.executable, __file__, "--serve", "--device", device, "--runs", str(runs)]
    workers = [
        subprocess.Popen(
            command,
            cwd=checkout,
            env=os.environ | {"PYTHONPATH": f"{checkout}:{os.environ.get('PYTHONPATH', '')}"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for checkout in ([against.resolve()] if against else []) + [ROOT]
    ]
    for region in regions or REGIONS:
        costs = [_ask(worker, region) for worker in workers]
        words = [
            f"{level} {' to '.join(f'{cost.get(level, 0):.2f}' for cost in costs)} s"
            for level in ("L1", "L2")
        ]
        if against and costs[0].get("L2"):
            words.append(f"L2 is {costs[1].get('L2', 0) / costs[0]['L2']:.2f} times what it was")
        failures = [failure for cost in costs for failure in cost["failures"]]
        print(f"{region}: {', '.join(words + failures)}", flush=True)
    for worker in workers:
        worker.communicate()


def _ask(worker: "subprocess.Popen[str]", region: str) -> dict[str, Any]:
    assert worker.stdin and worker.stdout
    print(region, file=worker.stdin, flush=True)
    return json.loads(next(line for line in worker.stdout if line.startswith("{")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("regions", nargs="*")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--against", type=Path)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = vars(parser.parse_args())
    if options.pop("serve"):
        serve(options["device"], options["runs"])
    else:
        main(**options)
