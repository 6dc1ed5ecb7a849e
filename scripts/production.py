"""Whether L2 passes kernels that are known to be right, run after run.

    python scripts/production.py [--runs N] [REGION...]

They are vLLM's own op for each region, and torch.compile of its reference. It needs a GPU.
"""

import argparse
import sys
from collections import defaultdict

from farm import Farm, Record, Submission
from farm.baselines import production_kernel
from farm.tasks import REGIONS, TaskSource
from farm.tasks.reference import load_task

_IMPORTS = "import torch\nfrom vllm import _custom_ops as ops\n"
VLLM_OPS = {
    "rms_norm": """
def run(x, weight, eps):
    out = torch.empty_like(x)
    ops.rms_norm(out, x, weight, eps)
    return out
""",
    "fused_add_rms_norm": """
def run(x, residual, weight, eps):
    x, residual = x.clone(), residual.clone()
    ops.fused_add_rms_norm(x, residual, weight, eps)
    return x, residual
""",
    "silu_and_mul": """
def run(x):
    out = x.new_empty(x.shape[0], x.shape[1] // 2)
    torch.ops._C.silu_and_mul(out, x)
    return out
""",
    "fp8_quant": """
def run(x):
    return ops.scaled_fp8_quant(x, use_per_token_if_dynamic=True)
""",
}


def kernels(region: str) -> dict[str, str]:
    production = production_kernel(TaskSource(region))
    reference = load_task(TaskSource(region)).as_candidate().text
    return {
        "vLLM's op": production.text if production else _IMPORTS + VLLM_OPS[region],
        "torch.compile": f"{reference}run = torch.compile(run)\n",
    }


def main(runs: int, regions: list[str]) -> int:
    submissions = [
        Submission(candidate=source, task=region, state_vector=f"{region}, {name}")
        for region in regions
        for name, source in kernels(region).items()
    ]
    records: defaultdict[str, list[Record]] = defaultdict(list)
    with Farm(profile="rl", until="L2", device="cuda", allow_library=True, fresh=True) as farm:
        for record in farm.verify_many(submissions * runs):
            records[str(record.state_vector)].append(record)
            if record.verdict != "passed":
                print(f"{record.state_vector}: {record.verdict}: {record.feedback}", flush=True)
    for name, found in sorted(records.items()):
        passed = sum(record.verdict == "passed" for record in found)
        worst = max(record.l2_max_rtol or 0 for record in found)
        print(f"{name}: {passed} of {len(found)} pass, largest deviation {worst:.2g}")
    return any(record.verdict != "passed" for found in records.values() for record in found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("regions", nargs="*", default=REGIONS)
    sys.exit(main(**vars(parser.parse_args())))
