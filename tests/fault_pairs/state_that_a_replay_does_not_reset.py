"""Two totals take turns, each call zeroing the other. A graph replays the same turn."""

import torch
import triton
import triton.language as tl
from rows import launch, load_row, write_row

FAULTY = tl.constexpr(True)
TOTALS = {}


@triton.jit
def norm(x, weight, out, width, eps, mine, other, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    values = load_row(x, row, width, BLOCK)
    total = tl.sum(values * values)
    total += tl.atomic_add(mine + row, total)
    tl.store(other + row, 0.0)
    write_row(values, total, weight, out, row, width, eps)


def run(x, weight, eps):
    if not FAULTY or len(x) not in TOTALS:
        TOTALS[len(x)] = [x.new_zeros(len(x), dtype=torch.float32) for _ in range(2)]
    TOTALS[len(x)].reverse()
    return launch(norm, x, weight, eps, *TOTALS[len(x)])
