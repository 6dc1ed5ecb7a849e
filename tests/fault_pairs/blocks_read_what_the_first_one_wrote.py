"""Program 0 is taken to run first."""

import torch
import triton
import triton.language as tl
from rows import launch, load_row, write_row

FAULTY = tl.constexpr(True)


@triton.jit
def norm(x, weight, out, width, eps, factor, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    if row == 0 or not FAULTY:
        tl.store(factor, 1.0)
    values = load_row(x, row, width, BLOCK)
    total = tl.sum(values * values)
    tl.debug_barrier()
    write_row(values * tl.load(factor, volatile=True), total, weight, out, row, width, eps)


def run(x, weight, eps):
    return launch(norm, x, weight, eps, x.new_zeros(1, dtype=torch.float32))
