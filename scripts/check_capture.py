"""Whether the regions that `farm capture` has written can be relied on.

    python scripts/check_capture.py FOLDER [--until L3] [--only starters|faults|parity]

Each starter must pass, and with a fault planted in one of its kernels it must be rejected. Then all
the starters are served together, and must run and keep the model within L4's parity limit.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from farm.host import hardware
from farm.schema.config_files import load_setups
from farm.selftest import running
from farm.selftest.base import Check, Rig, require
from farm.selftest.in_vllm import keep_parity
from farm.submit.submission import read_task
from serving.capture.report import Region, Report

# Each drops the last term of a sum, or the last element of an output. The first that fits is used.
FAULTS = {
    "past < ((int *)seen_)[token];": "past < ((int *)seen_)[token] - 1;",
    "tl.where(past < seen,": "tl.where(past < tl.maximum(seen - 1, 1),",
    "i < k; ++i)": "i < k - 1; ++i)",
    "(steps[None, :] < k)": "(steps[None, :] < k - 1)",
    "i < count; ++i)": "i < count - 1; ++i)",
    "a + b, at < count)": "a + b, at < count - 1)",
}


def with_a_fault(starter: str) -> str:
    right = next(text for text in FAULTS if text in starter)
    return starter.replace(right, FAULTS[right])


def _verdict(region: Region, inputs: int, until: str, rig: Rig, *, faulty: bool) -> str:
    starter, farm = region.starter.read_text(), rig.farm({"l2_inputs": inputs}, until=until)
    record = farm.verify(with_a_fault(starter) if faulty else starter, region.task)
    wanted = ("rejected", "numerical") if faulty else ("passed", None)
    require((record.verdict, record.error_class) == wanted, f"{record.verdict}: {record.feedback}")
    assert record.l2
    timed = f", and a speedup of {record.l3_speedup_vs_baseline:.3g}" if record.l3 else ""
    return f"{record.verdict} after {record.l2.inputs} inputs{timed}"


def checks_of(folder: Path, inputs: int = 100, until: str = "L2") -> list[Check]:
    regions = Report.model_validate_json((folder / "capture.json").read_bytes()).regions
    kernels = [(read_task(region.task), region.starter.read_text()) for region in regions]
    [setup] = load_setups(folder / "serving.yaml")
    verdicts = [
        Check(f"{group}/{region.name}", "", partial(_verdict, region, inputs, until, faulty=faulty))
        for group, faulty in (("starters", False), ("faults", True))
        for region in regions
    ]
    return [*verdicts, Check("parity", "", partial(keep_parity, setup, kernels))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--inputs", type=int, default=100)
    parser.add_argument("--until", choices=["L2", "L3"], default="L2")
    parser.add_argument("--only", default="")
    given = parser.parse_args()
    checks = checks_of(given.folder, given.inputs, given.until)
    on_gpu = load_setups(given.folder / "serving.yaml")[0].device == "cuda"
    device = hardware.visible_gpus()[0] if on_gpu else hardware.this_cpu()
    outcomes = set()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as resources:
        chosen = [check for check in checks if check.name.startswith(given.only)]
        for result in running.results_of(chosen, Rig(device, Path(scratch), resources)):
            print(result.model_dump_json(), flush=True)
            outcomes.add(result.outcome)
    return int(outcomes != {"held"})


if __name__ == "__main__":
    sys.exit(main())
