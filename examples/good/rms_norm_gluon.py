"""One program for each row, in which each thread holds runs of 8 values."""

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

TARGET_REGION = "rms_norm"


@gluon.jit
def rms_norm(x_ptr, weight_ptr, out_ptr, width, eps, BLOCK_K: gl.constexpr):
    columns = gl.arange(0, BLOCK_K, gl.BlockedLayout([8], [32], [gl.num_warps()], [0]))
    inside = columns < width
    offsets = gl.program_id(0).to(gl.int64) * width + columns
    x = gl.load(x_ptr + offsets, inside, other=0).to(gl.float32)
    weight = gl.load(weight_ptr + columns, inside).to(gl.float32)
    scale = gl.rsqrt(gl.sum(x * x, 0) / width + eps)
    gl.store(out_ptr + offsets, x * scale * weight, inside)


def run(x, weight, eps):
    tokens, width = x.shape
    out = torch.empty_like(x)
    rms_norm[(tokens,)](x, weight, out, width, eps, triton.next_power_of_2(width), num_warps=8)
    return out
