"""Decode attention with an online softmax, one program for each sequence and KV head."""

import torch
import triton
import triton.language as tl

TARGET_REGION = "paged_decode_attention"


@triton.jit
def attend(
    q_ptr, cache_ptr, table_ptr, lengths_ptr, out_ptr, scale, pages, page, kv_heads, group,
    D: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    sequence, kv_head = tl.program_id(0), tl.program_id(1)
    heads, dims = tl.arange(0, 16)[:, None], tl.arange(0, D)[None, :]
    at = ((sequence * kv_heads + kv_head) * group + heads) * D + dims
    q = tl.load(q_ptr + at, heads < group, other=0)
    length = tl.load(lengths_ptr + sequence)
    top = tl.full((16, 1), float("-inf"), tl.float32)
    weight, total = tl.zeros((16, 1), tl.float32), tl.zeros((16, D), tl.float32)
    for start in range(0, length, TILE):
        past = start + tl.arange(0, TILE)
        seen = past < length
        number = tl.load(table_ptr + sequence * pages + past // page, seen, other=0).to(tl.int64)
        row = (number * page + past % page) * kv_heads + kv_head
        keys = cache_ptr + row[:, None] * (2 * D) + dims
        scores = tl.where(seen[None, :], tl.dot(q, tl.load(keys).T) * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1, keep_dims=True))
        weights, shrink = tl.exp(scores - new_top), tl.exp(top - new_top)
        values = tl.load(keys + D, seen[:, None], other=0)  # Other slots may hold NaN.
        total = total * shrink + tl.dot(weights.to(q.dtype), values)
        weight = weight * shrink + tl.sum(weights, 1, keep_dims=True)
        top = new_top
    tl.store(out_ptr + at, total / weight, heads < group)


def run(q, cache, table, lengths, scale):
    (tokens, heads, head_size), (_, page, kv_heads, _) = q.shape, cache.shape
    out = torch.empty_like(q)
    sizes = table.shape[1], page, kv_heads, heads // kv_heads, head_size
    attend[tokens, kv_heads](q, cache, table, lengths, out, scale, *sizes, TILE=64)
    return out
