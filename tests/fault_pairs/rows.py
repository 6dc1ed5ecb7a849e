"""The right parts of an RMS norm, which the Triton kernels beside this file share."""

import torch
import triton
import triton.language as tl


@triton.jit
def load_row(x, row, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    return tl.load(x + row * width + columns, columns < width, other=0).to(tl.float32)


@triton.jit
def write_row(values, total, weight, out, row, width, eps):
    columns = tl.arange(0, values.shape[0])
    scaled = values * tl.rsqrt(total / width + eps) * tl.load(weight + columns, columns < width)
    tl.store(out + row * width + columns, scaled, columns < width)


@triton.jit
def whole_rows(x, weight, out, width, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    values = load_row(x, row, width, BLOCK)
    write_row(values, tl.sum(values * values), weight, out, row, width, eps)


def launch(kernel, x, weight, eps, *more):
    tokens, width = x.shape
    out = torch.empty_like(x)
    kernel[(tokens,)](x, weight, out, width, eps, *more, triton.next_power_of_2(width), num_warps=8)
    return out
