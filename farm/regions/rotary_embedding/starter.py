"""Rotary embedding in place, one program for each token."""

import triton
import triton.language as tl

TARGET_REGION = "rotary_embedding"


@triton.jit
def rotate(
    positions_ptr, x_ptr, cos_sin_ptr, token_stride, heads, head_size, half,
    BLOCK_H: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    head, pair = tl.arange(0, BLOCK_H)[:, None], tl.arange(0, BLOCK_D)[None, :]
    angles = cos_sin_ptr + tl.load(positions_ptr + token) * 2 * half + pair
    cos = tl.load(angles, pair < half).to(tl.float32)
    sin = tl.load(angles + half, pair < half).to(tl.float32)
    inside = (head < heads) & (pair < half)
    at = x_ptr + token * token_stride + head * head_size + pair
    first = tl.load(at, inside).to(tl.float32)
    second = tl.load(at + half, inside).to(tl.float32)
    tl.store(at, first * cos - second * sin, inside)
    tl.store(at + half, second * cos + first * sin, inside)


def run(positions, q, k, cos_sin):
    half = cos_sin.shape[1] // 2
    for x in (q, k):
        tokens, heads, head_size = x.shape
        blocks = triton.next_power_of_2(heads), triton.next_power_of_2(half)
        rotate[(tokens,)](positions, x, cos_sin, x.stride(0), heads, head_size, half, *blocks)
    return q, k
