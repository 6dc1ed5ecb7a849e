"""What L1 and L2 cost for each region's starter, here and in an earlier checkout.

    python scripts/l2_cost.py [--device cpu|cuda] [--runs 3] [--against CHECKOUT] [REGION...]

L2 runs several times, and its least cost counts. Its work is the candidate's own time plus the
judge's processor time, which other programs disturb less than they do its wall time.
The checkouts take turns, region by region, and each verifies its own starter.
"""

import argparse
import json
import os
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

    seconds: dict[str, float] = {}
    shipped = Check.run

    def timed(check: Check, *arguments: Any) -> Any:
        for _ in range(runs if check.name == "L2" else 1):
            bench.judge.release()
            wall, work = time.monotonic(), time.process_time()
            result = shipped(check, *arguments)
            costs = {
                check.name: time.monotonic() - wall,
                f"{check.name}'s work": time.process_time() - work + result.seconds,
            }
            seconds.update(
                {name: min(cost, seconds.get(name, cost)) for name, cost in costs.items()}
            )
        return result

    Check.run = timed  # type: ignore[method-assign,assignment]
    found = hardware.gpu("0") if device == "cuda" else hardware.this_cpu()
    with closing(DeviceContextOwner(found, [])) as owner:
        bench = Bench(owner.device_context)
        for region in map(str.strip, sys.stdin):
            seconds.clear()
            starter = EXAMPLES / f"good/{region}.py"
            record = bench.verify(starter, profile={"l2_inputs": 100})
            bench.judge.rest()
            print(json.dumps(seconds | {"failure": record.feedback}), flush=True)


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
        failures = [cost["failure"] for cost in costs if cost["failure"]]
        words = (
            _change(name, [cost[name] for cost in costs]) for name in ("L1", "L2", "L2's work")
        )
        print(f"{region}: {'; '.join(failures or words)}", flush=True)
    for worker in workers:
        worker.communicate()


def _change(name: str, seconds: list[float]) -> str:
    ratio = f" ({seconds[1] / seconds[0]:.2f} times)" if len(seconds) > 1 else ""
    return f"{name} {' to '.join(f'{one:.2f}' for one in seconds)} s{ratio}"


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
