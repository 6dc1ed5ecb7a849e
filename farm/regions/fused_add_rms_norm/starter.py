"""The residual add and the norm in one pass, one program for each row."""

import torch
import triton
import triton.language as tl

TARGET_REGION = "fused_add_rms_norm"


@triton.jit
def add_rms_norm(
    x_ptr,
    residual_ptr,
    weight_ptr,
    out_ptr,
    sum_ptr,
    eps,
    width: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    columns = tl.arange(0, BLOCK_K)
    inside = columns < width
    offsets = tl.program_id(0).to(tl.int64) * width + columns
    x = tl.load(x_ptr + offsets, inside, other=0).to(tl.float32)
    residual = tl.load(residual_ptr + offsets, inside, other=0).to(tl.float32)
    weight = tl.load(weight_ptr + columns, inside).to(tl.float32)
    summed = x + residual
    tl.store(sum_ptr + offsets, summed, inside)
    scale = tl.rsqrt(tl.sum(summed * summed) / width + eps)
    tl.store(out_ptr + offsets, summed * scale * weight, inside)


def run(x, residual, weight, eps):
    tokens, width = x.shape
    out, summed = torch.empty_like(x), torch.empty_like(x)
    block = triton.next_power_of_2(width)
    warps = min(max(block // 256, 1), 16)
    add_rms_norm[(tokens,)](x, residual, weight, out, summed, eps, width, block, num_warps=warps)
    return out, summed
