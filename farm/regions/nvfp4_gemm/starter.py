"""An NVFP4 matrix product. On Blackwell, `dot_scaled` is one block-scaled MMA."""

import torch
import triton
import triton.language as tl

TARGET_REGION = "nvfp4_gemm"
TILE = 128


@triton.jit
def tile_of(pairs_ptr, scales_ptr, tile, count, k, start, TILE: tl.constexpr):
    """TILE rows of TILE values from `start` on, and their scales."""
    own = tl.arange(0, TILE)[:, None]
    rows = tile.to(tl.int64) * TILE + own
    at = start // 2 + tl.arange(0, TILE // 2)[None, :]
    pairs = tl.load(pairs_ptr + rows * (k // 2) + at, (rows < count) & (at < k // 2), other=0)
    blocks = start // 16 + tl.arange(0, TILE // 16)[None, :]
    at_scale = rows // 128 * 8 * k + blocks // 4 * 512 + own % 32 * 16 + own // 32 * 4 + blocks % 4
    return pairs, tl.load(scales_ptr + at_scale, blocks < k // 16, other=0.0)


@triton.jit
def multiply(
    a_ptr, b_ptr, a_scale_ptr, b_scale_ptr, alpha_ptr, out_ptr, tokens, n, k, TILE: tl.constexpr
):
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        a, a_scale = tile_of(a_ptr, a_scale_ptr, tl.program_id(0), tokens, k, start, TILE)
        b, b_scale = tile_of(b_ptr, b_scale_ptr, tl.program_id(1), n, k, start, TILE)
        total = tl.dot_scaled(a, a_scale, "e2m1", b.T, b_scale, "e2m1", total)
    rows = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    inside = (rows < tokens) & (columns < n)
    tl.store(out_ptr + rows * n + columns, total * tl.load(alpha_ptr), inside)


def run(a, b, a_scale, b_scale, alpha):
    tokens, n, k = len(a), len(b), 2 * a.shape[1]
    out = torch.empty(tokens, n, dtype=torch.bfloat16, device=a.device)
    grid = triton.cdiv(tokens, TILE), triton.cdiv(n, TILE)
    multiply[grid](a, b, a_scale, b_scale, alpha, out, tokens, n, k, TILE)
    return out
