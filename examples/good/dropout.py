"""Dropout with Triton's own generator, so its masks are not torch's."""

import torch
import triton
import triton.language as tl

BLOCK = 4096


@triton.jit
def drop(x_ptr, seed_ptr, out_ptr, count, keep, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, offsets < count)
    kept = tl.rand(tl.load(seed_ptr), offsets) < keep
    tl.store(out_ptr + offsets, tl.where(kept, x / keep, 0), offsets < count)


class ModelNew(torch.nn.Module):
    def __init__(self, rate):
        super().__init__()
        self.keep = 1 - rate

    def forward(self, x):
        seed, out = torch.randint(2**62, (1,), device=x.device), torch.empty_like(x)
        drop[(triton.cdiv(x.numel(), BLOCK),)](x, seed, out, x.numel(), self.keep, BLOCK)
        return out
