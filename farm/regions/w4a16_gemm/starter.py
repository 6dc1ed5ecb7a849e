"""A product with 4-bit weights, each of which is picked from its word and scaled."""

import torch
import triton
import triton.language as tl

TARGET_REGION = "w4a16_gemm"
TILE = 64


@triton.jit
def multiply(x_ptr, b_ptr, scales_ptr, out_ptr, tokens, n, k, group, TILE: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    first, own, steps = tl.program_id(1) * TILE, tl.arange(0, TILE)[None, :], tl.arange(0, TILE)
    depth = steps[:, None]
    words = depth // 16 * 2 * n + 2 * first + own % 8 * 16 + depth % 8 // 2 * 4 + own // 16
    shifts = depth % 2 * 16 + own % 16 // 8 * 8 + depth % 16 // 8 * 4
    scales_ptr += first + own % 8 * 8 + own // 8
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        x = tl.load(x_ptr + rows * k + start + steps[None, :], rows < tokens, other=0.0)
        codes = (tl.load(b_ptr + start // 16 * 2 * n + words) >> shifts) & 15
        scales = tl.load(scales_ptr + (start + depth) // group * n)
        total = tl.dot(x, ((codes - 8) * scales.to(tl.float32)).to(x.dtype), total)
    tl.store(out_ptr + rows * n + first + own, total, rows < tokens)


def run(x, b, scales):
    (tokens, k), (groups, n) = x.shape, scales.shape
    out = torch.empty(tokens, n, dtype=x.dtype, device=x.device)
    multiply[triton.cdiv(tokens, TILE), n // TILE](
        x, b, scales, out, tokens, n, k, k // groups, TILE
    )
    return out
