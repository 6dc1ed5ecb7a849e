"""Causal attention with an online softmax. A program has a tile of one KV head's queries."""

import torch
import triton
import triton.language as tl

TARGET_REGION = "paged_prefill_attention"
TILE = 64


@triton.jit
def attend(
    q_ptr, cache_ptr, table_ptr, starts_ptr, lengths_ptr, out_ptr, scale, pages, page, kv_heads,
    group, D: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    sequence, tile, kv_head = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    first = tl.load(starts_ptr + sequence)
    count, length = tl.load(starts_ptr + sequence + 1) - first, tl.load(lengths_ptr + sequence)
    if tile * TILE >= count * group:
        return
    own, dims = tile * TILE + tl.arange(0, TILE)[:, None], tl.arange(0, D)[None, :]
    query, head = own // group, kv_head * group + own % group
    at = ((first + query).to(tl.int64) * kv_heads * group + head) * D + dims
    q = tl.load(q_ptr + at, query < count, other=0)
    last = length - count + tl.minimum(query, count - 1)  # That each query sees.
    end = tl.max(last) + 1
    top = tl.full((TILE, 1), float("-inf"), tl.float32)
    weight, total = tl.zeros((TILE, 1), tl.float32), tl.zeros((TILE, D), tl.float32)
    for start in range(0, end, TILE):
        past = start + tl.arange(0, TILE)
        number = tl.load(table_ptr + sequence * pages + past // page, past < end, other=0)
        slot = (number.to(tl.int64) * page + past % page) * kv_heads + kv_head
        keys = cache_ptr + slot[:, None] * (2 * D) + dims
        scores = tl.where(past[None, :] <= last, tl.dot(q, tl.load(keys).T) * scale, float("-inf"))
        peak = tl.maximum(top, tl.max(scores, 1, keep_dims=True))
        weights, shrink = tl.exp(scores - peak), tl.exp(top - peak)
        values = tl.load(keys + D, past[:, None] < end, other=0)  # Other slots may hold NaN.
        total = tl.dot(weights.to(q.dtype), values, total * shrink)
        top, weight = peak, weight * shrink + tl.sum(weights, 1, keep_dims=True)
    tl.store(out_ptr + at, total / weight, query < count)


def run(q, cache, table, starts, lengths, chunk, scale):
    (_, heads, head_size), (_, page, kv_heads, _) = q.shape, cache.shape
    out, group = torch.empty_like(q), heads // kv_heads
    grid = len(table), triton.cdiv(chunk * group, TILE), kv_heads
    sizes = table.shape[1], page, kv_heads, group, head_size, TILE
    attend[grid](q, cache, table, starts, lengths, out, scale, *sizes, num_stages=2)
    return out
