"""It loads a whole block, and only then drops what is not in its row."""

import triton
import triton.language as tl
from rows import launch, write_row

FAULTY = tl.constexpr(True)


@triton.jit
def norm(x, weight, out, width, eps, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    values = tl.load(x + row * width + columns, None if FAULTY else columns < width)
    values = tl.where(columns < width, values.to(tl.float32), 0)
    write_row(values, tl.sum(values * values), weight, out, row, width, eps)


def run(x, weight, eps):
    return launch(norm, x, weight, eps)
