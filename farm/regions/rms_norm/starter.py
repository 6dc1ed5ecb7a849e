"""One program for each row, reduced in float32."""

import torch
import triton
import triton.language as tl

TARGET_REGION = "rms_norm"


@triton.jit
def rms_norm(x_ptr, weight_ptr, out_ptr, width, eps, BLOCK_K: tl.constexpr):
    columns = tl.arange(0, BLOCK_K)
    inside = columns < width
    offsets = tl.program_id(0).to(tl.int64) * width + columns
    x = tl.load(x_ptr + offsets, inside, other=0).to(tl.float32)
    weight = tl.load(weight_ptr + columns, inside).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x) / width + eps)
    tl.store(out_ptr + offsets, x * scale * weight, inside)


def run(x, weight, eps):
    tokens, width = x.shape
    out = torch.empty_like(x)
    rms_norm[(tokens,)](x, weight, out, width, eps, triton.next_power_of_2(width), num_warps=8)
    return out
