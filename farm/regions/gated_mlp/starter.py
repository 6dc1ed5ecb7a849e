"""A gated MLP as two matrix products, the first of which also activates."""

import triton
import triton.language as tl

TARGET_REGION = "gated_mlp"


@triton.jit
def multiply(a_ptr, w_ptr, out_ptr, tokens, n, k, GATED: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * 64 + tl.arange(0, 64)[:, None]
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    total, up = tl.zeros((64, 64), tl.float32), tl.zeros((64, 64), tl.float32)
    for start in range(0, k, 64):
        steps = start + tl.arange(0, 64)
        a = tl.load(a_ptr + rows * k + steps[None, :], rows < tokens, other=0)
        total = tl.dot(a, tl.load(w_ptr + columns * k + steps[:, None]), total)
        if GATED:
            up = tl.dot(a, tl.load(w_ptr + (n + columns) * k + steps[:, None]), up)
    if GATED:
        total = total * tl.sigmoid(total) * up
    tl.store(out_ptr + rows * n + columns, total, rows < tokens)


def product(a, w, gated=False):
    (tokens, k), n = a.shape, len(w) // 2 if gated else len(w)
    out = a.new_empty(tokens, n)
    multiply[triton.cdiv(tokens, 64), n // 64](a, w, out, tokens, n, k, gated)
    return out


def run(x, w13, w2):
    return product(product(x, w13, gated=True), w2)
