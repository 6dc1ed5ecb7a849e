"""Sampling from logits that torch has sorted, in one pass for each cut and one for the pick."""

import torch
import triton
import triton.language as tl

TARGET_REGION = "top_k_top_p_sampling"
ELEMENTS = 4096  # Of a tile.


@triton.jit
def prefix(row_ptr, top_k, limit, TILE: tl.constexpr):
    """The mass and the length of the shortest prefix of the top k whose mass reaches `limit`."""
    top = tl.load(row_ptr)
    before, mass, length = tl.zeros_like(top), tl.zeros_like(top), tl.zeros_like(top_k)
    for start in range(0, tl.max(top_k), TILE):
        ranks = start + tl.arange(0, TILE)[None, :]
        weights = tl.exp(tl.load(row_ptr + ranks, ranks < top_k, other=float("-inf")) - top)
        kept = (before + tl.cumsum(weights, 1) - weights < limit) & (weights > 0)
        mass += tl.sum(tl.where(kept, weights, 0), 1, keep_dims=True)
        length += tl.sum(kept.to(tl.int32), 1, keep_dims=True)
        before += tl.sum(weights, 1, keep_dims=True)
    return mass, length


@triton.jit
def pick(
    ordered_ptr, order_ptr, top_k_ptr, top_p_ptr, seed_ptr, out_ptr, tokens, vocabulary,
    ROWS: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    own = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    rows = tl.minimum(own, tokens - 1)
    first, top_k = rows.to(tl.int64) * vocabulary, tl.load(top_k_ptr + rows)
    total, _ = prefix(ordered_ptr + first, top_k, float("inf"), TILE)
    nucleus, _ = prefix(ordered_ptr + first, top_k, total * tl.load(top_p_ptr + rows), TILE)
    _, length = prefix(ordered_ptr + first, top_k, nucleus * tl.rand(tl.load(seed_ptr), rows), TILE)
    tl.store(out_ptr + own, tl.load(order_ptr + first + tl.maximum(length - 1, 0)), own < tokens)


def run(logits, top_k, top_p):
    tokens, vocabulary = logits.shape
    tile = 64 if vocabulary <= 128 else ELEMENTS
    seed = torch.randint(2**62, (1,), device=logits.device)
    out = seed.new_empty(tokens)
    tensors = *logits.sort(descending=True), top_k, top_p, seed, out
    pick[(triton.cdiv(tokens, ELEMENTS // tile),)](
        *tensors, tokens, vocabulary, ELEMENTS // tile, tile
    )
    return out
