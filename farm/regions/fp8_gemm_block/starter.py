"""An FP8 matrix product with a scale for each group of 128 inputs, and each 128x128 weights."""

import torch
import triton
import triton.language as tl

TARGET_REGION = "fp8_gemm_block"
TILE = 64


@triton.jit
def multiply(a_ptr, b_ptr, a_scale_ptr, b_scale_ptr, out_ptr, tokens, n, k, TILE: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    steps, groups = tl.arange(0, 128), k // 128
    total = tl.zeros((TILE, TILE), tl.float32)
    for group in range(groups):
        a = tl.load(a_ptr + rows * k + group * 128 + steps[None, :], rows < tokens, other=0.0)
        b = tl.load(b_ptr + columns * k + group * 128 + steps[:, None])
        a_scale = tl.load(a_scale_ptr + group * tokens + rows, rows < tokens)
        b_scale = tl.load(b_scale_ptr + columns // 128 * groups + group)
        total += tl.dot(a, b) * a_scale * b_scale
    tl.store(out_ptr + rows * n + columns, total, rows < tokens)


def run(a, b, a_scale, b_scale):
    (tokens, k), n = a.shape, len(b)
    out = torch.empty(tokens, n, dtype=torch.bfloat16, device=a.device)
    multiply[triton.cdiv(tokens, TILE), n // TILE](a, b, a_scale, b_scale, out, tokens, n, k, TILE)
    return out
