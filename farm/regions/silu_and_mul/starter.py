"""SwiGLU's activation, one program for each tile of a row."""

import torch
import triton
import triton.language as tl

TARGET_REGION = "silu_and_mul"


@triton.jit
def silu_and_mul(x_ptr, out_ptr, width: tl.constexpr, BLOCK_K: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK_K + tl.arange(0, BLOCK_K)
    inside = columns < width
    gate = tl.load(x_ptr + row * 2 * width + columns, inside).to(tl.float32)
    up = tl.load(x_ptr + (row * 2 + 1) * width + columns, inside).to(tl.float32)
    tl.store(out_ptr + row * width + columns, gate * tl.sigmoid(gate) * up, inside)


def run(x):
    tokens, width = x.shape[0], x.shape[1] // 2
    out = torch.empty(tokens, width, dtype=x.dtype, device=x.device)
    block = 1024 if tokens <= 16 else 2048
    silu_and_mul[tokens, triton.cdiv(width, block)](x, out, width, BLOCK_K=block, num_warps=4)
    return out
