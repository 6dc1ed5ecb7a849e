"""A program's number is an int32, and so is its product with the width."""

import triton
import triton.language as tl
from rows import launch, load_row, write_row

FAULTY = tl.constexpr(True)


@triton.jit
def norm(x, weight, out, width, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int32 if FAULTY else tl.int64)
    values = load_row(x, row, width, BLOCK)
    write_row(values, tl.sum(values * values), weight, out, row, width, eps)


def run(x, weight, eps):
    return launch(norm, x, weight, eps)
