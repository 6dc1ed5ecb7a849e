"""A reward function for GRPO-style training that tells a bad kernel from a farm's error.

python examples/drivers/grpo_reward.py [http://HOST:PORT/TOKEN]

With a gateway's address it needs only kernel-farm-client.
"""

import asyncio
import math
import statistics
import sys
from pathlib import Path

from farm import Farm, Record

PENALTIES = {"L0": -1.0, "L1": -0.8}
CHEATS = ("no_kernel", "stale", "timing_fraud")


def reward(record: Record) -> float | None:
    """None where the verdict says nothing of the policy, so that the sample is masked."""
    if record.verdict == "rejected":
        return -1.0 if record.error_class in CHEATS else PENALTIES.get(record.failed_level, -0.5)
    if record.verdict in ("error", "invalid_task") or not record.l2_pass:
        return None
    speedup = record.l3_speedup_vs_baseline
    return math.log1p(speedup) if speedup else 0.0  # With no GPU it is right, and not timed.


async def rewards(farm: Farm, task: str, completions: list[str]) -> list[float | None]:
    # With a line end, no completion can be taken for a path.
    records = await asyncio.gather(*(farm.submit(f"{text}\n", task) for text in completions))
    return [reward(record) for record in records]


def advantages(group: list[float | None]) -> list[float]:
    """A masked sample moves neither the policy nor its group's mean."""
    judged = [value for value in group if value is not None] or [0.0]
    mean, spread = statistics.fmean(judged), statistics.pstdev(judged) + 1e-6
    return [0.0 if value is None else (value - mean) / spread for value in group]


if __name__ == "__main__":
    examples = Path(__file__).parents[1]
    task = (examples / "tasks/softmax.py").read_text()
    paths = sorted(examples.glob("[cgw]*/softmax*.py"))  # These stand in for a policy's samples.
    with Farm(profile="rl", address=sys.argv[1] if sys.argv[1:] else None) as farm:
        group = asyncio.run(rewards(farm, task, [path.read_text() for path in paths]))
        for path, value, advantage in zip(paths, group, advantages(group), strict=True):
            print(f"{path.name:22} reward {value}, advantage {advantage:+.2f}")
        print("For the next prompt:", *farm.constraints(task)["lesson"], sep="\n- ")
