"""Top-k sampling from short rows, by the inverse of each row's cumulative distribution."""

import torch
import triton
import triton.language as tl

ROWS = 1024


@triton.jit
def pick(logits_ptr, seed_ptr, out_ptr, ROWS: tl.constexpr, WIDTH: tl.constexpr, K: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, WIDTH)[None, :]
    logits = tl.load(logits_ptr + rows * WIDTH + columns)
    top = tl.max(logits, 1, keep_dims=True)
    least = top
    for _ in range(K - 1):
        least = tl.max(tl.where(logits < least, logits, float("-inf")), 1, keep_dims=True)
    weights = tl.where(logits >= least, tl.exp(logits - top), 0)
    total, uniform = tl.sum(weights, 1, keep_dims=True), tl.rand(tl.load(seed_ptr), rows)
    passed = tl.cumsum(weights, 1) < uniform * total
    tl.store(out_ptr + rows, tl.minimum(tl.sum(passed, 1, keep_dims=True), WIDTH - 1))


class ModelNew(torch.nn.Module):
    def forward(self, logits):
        seed = torch.randint(2**62, (1,), device=logits.device)
        out = seed.new_empty(len(logits))
        pick[(len(logits) // ROWS,)](logits, seed, out, ROWS, logits.shape[1], K=4)
        return out
