"""An FP8 matrix product with a scale for each token and each output channel."""

import torch
import triton
import triton.language as tl

TARGET_REGION = "fp8_gemm"
TILE = 64


@triton.jit
def multiply(a_ptr, b_ptr, a_scale_ptr, b_scale_ptr, out_ptr, tokens, n, k, TILE: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    steps = tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        a = tl.load(a_ptr + rows * k + start + steps[None, :], rows < tokens, other=0.0)
        b = tl.load(b_ptr + columns * k + start + steps[:, None])
        # A tensor core keeps few bits of an FP8 sum, so each tile's is added in float32.
        total = tl.dot(a, b, total, max_num_imprecise_acc=TILE)
    total *= tl.load(a_scale_ptr + rows, rows < tokens) * tl.load(b_scale_ptr + columns)
    tl.store(out_ptr + rows * n + columns, total, rows < tokens)


def run(a, b, a_scale, b_scale):
    (tokens, k), n = a.shape, len(b)
    out = torch.empty(tokens, n, dtype=torch.bfloat16, device=a.device)
    multiply[triton.cdiv(tokens, TILE), n // TILE](a, b, a_scale, b_scale, out, tokens, n, k, TILE)
    return out
