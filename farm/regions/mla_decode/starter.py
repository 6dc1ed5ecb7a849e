"""Latent attention with an online softmax, one program for each sequence and 16 heads."""

import torch
import triton
import triton.language as tl

TARGET_REGION = "mla_decode"


@triton.jit
def attend(
    q_latent_ptr, q_rope_ptr, cache_ptr, table_ptr, lengths_ptr, out_ptr, scale, pages, page, heads,
    TILE: tl.constexpr,
):  # fmt: skip
    sequence = tl.program_id(0)
    head = tl.program_id(1) * 16 + tl.arange(0, 16)[:, None]
    latent, rope = tl.arange(0, 512)[None, :], tl.arange(0, 64)[None, :]
    row, inside = sequence * heads + head, head < heads
    q_latent = tl.load(q_latent_ptr + row * 512 + latent, inside, other=0)
    q_rope = tl.load(q_rope_ptr + row * 64 + rope, inside, other=0)
    length = tl.load(lengths_ptr + sequence)
    top = tl.full((16, 1), float("-inf"), tl.float32)
    weight, total = tl.zeros((16, 1), tl.float32), tl.zeros((16, 512), tl.float32)
    for start in range(0, length, TILE):
        past = start + tl.arange(0, TILE)
        seen = past < length
        number = tl.load(table_ptr + sequence * pages + past // page, seen, other=0).to(tl.int64)
        keys = cache_ptr + (number * page + past % page)[:, None] * 576
        values = tl.load(keys + latent, seen[:, None], other=0)  # Other slots may hold NaN.
        scores = tl.dot(q_latent, values.T) + tl.dot(q_rope, tl.load(keys + 512 + rope).T)
        scores = tl.where(seen[None, :], scores * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1, keep_dims=True))
        weights, shrink = tl.exp(scores - new_top), tl.exp(top - new_top)
        total = total * shrink + tl.dot(weights.to(values.dtype), values)
        weight = weight * shrink + tl.sum(weights, 1, keep_dims=True)
        top = new_top
    tl.store(out_ptr + row * 512 + latent, total / weight, inside)


def run(q_latent, q_rope, cache, table, lengths, scale):
    tokens, heads, _ = q_latent.shape
    out = torch.empty_like(q_latent)
    sizes = table.shape[1], cache.shape[1], heads
    grid = tokens, triton.cdiv(heads, 16)
    attend[grid](q_latent, q_rope, cache, table, lengths, out, scale, *sizes, TILE=32)
    return out
