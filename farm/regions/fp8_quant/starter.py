"""Per-token FP8 quantisation, one program for each row."""

import torch
import triton
import triton.language as tl

TARGET_REGION = "fp8_quant"


@triton.jit
def quantise(x_ptr, q_ptr, scale_ptr, width, BLOCK_K: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK_K)
    inside = columns < width
    x = tl.load(x_ptr + row * width + columns, inside, other=0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(x)) / 448.0, 1 / (448 * 512))
    q = tl.clamp(x / scale, -448.0, 448.0)
    tl.store(q_ptr + row * width + columns, q.to(tl.float8e4nv), inside)
    tl.store(scale_ptr + row, scale)


def run(x):
    tokens, width = x.shape
    q = torch.empty_like(x, dtype=torch.float8_e4m3fn)
    scale = torch.empty(tokens, 1, dtype=torch.float32, device=x.device)
    quantise[(tokens,)](x, q, scale, width, triton.next_power_of_2(width), num_warps=8)
    return q, scale
