"""It skips rows by a flag that nothing has set, and that is almost never 1."""

import torch
import triton
import triton.language as tl
from rows import launch, load_row, write_row

FAULTY = tl.constexpr(True)


@triton.jit
def norm(x, weight, out, width, eps, done, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    if tl.load(done + row) != 1:
        values = load_row(x, row, width, BLOCK)
        write_row(values, tl.sum(values * values), weight, out, row, width, eps)


def run(x, weight, eps):
    done = (x.new_empty if FAULTY else x.new_zeros)(len(x), dtype=torch.int64)
    return launch(norm, x, weight, eps, done)
