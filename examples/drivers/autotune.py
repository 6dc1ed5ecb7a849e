"""Searches a kernel's configurations cheaply, and sends the quickest on to compete for the title.

python examples/drivers/autotune.py
"""

import itertools
from collections.abc import Mapping, Sequence
from string import Template

from farm import Farm, Record, Submission

KERNEL = """
import torch
import triton
import triton.language as tl

@triton.jit
def silu_and_mul(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < width
    gate = tl.load(x_ptr + 2 * row * width + columns, inside).to(tl.float32)
    up = tl.load(x_ptr + (2 * row + 1) * width + columns, inside).to(tl.float32)
    tl.store(out_ptr + row * width + columns, gate * tl.sigmoid(gate) * up, inside)

def run(x):
    tokens, width = x.shape[0], x.shape[1] // 2
    out = x.new_empty(tokens, width)
    silu_and_mul[tokens, triton.cdiv(width, $block)](x, out, width, $block, num_warps=$warps)
    return out
"""
SPACE = {"block": [512, 1024, 2048], "warps": [4, 8]}
FINALISTS = 2


def search(
    farm: Farm, template: str, task: str, space: Mapping[str, Sequence[int]]
) -> list[Record]:
    """Every configuration's record, with the quickest first and those not timed last."""
    choices = [dict(zip(space, row, strict=True)) for row in itertools.product(*space.values())]
    records = farm.verify_many(
        Submission(candidate=Template(template).substitute(choice), task=task, tags=choice)
        for choice in choices
    )
    return sorted(records, key=speedup, reverse=True)


def speedup(record: Record) -> float:
    return (record.verdict == "passed" and record.l3_speedup_vs_baseline) or 0.0


def tune(
    template: str, task: str, space: Mapping[str, Sequence[int]], serving: str | None = None
) -> None:
    with Farm("rl", serving=serving) as screen, Farm("full", serving=serving) as contest:
        ranked = search(screen, template, task, space)
        for record in ranked:
            print(record.tags, record.verdict, speedup(record) or record.feedback)
        # The best of many was partly lucky. `full` measures it anew, so that luck is not kept.
        for finalist in filter(speedup, ranked[:FINALISTS]):
            source = Template(template).substitute(finalist.tags)
            record = contest.verify(source, task, tags=finalist.tags)
            print(record.tags, record.verdict, record.feedback or record.l4_speedup_vs_baseline)
            if record.verdict == "promoted":
                break


if __name__ == "__main__":
    tune(KERNEL, "silu_and_mul", SPACE)
