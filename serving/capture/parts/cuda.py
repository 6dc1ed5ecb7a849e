"""A starter's kernels for a GPU."""

import torch
import triton
import triton.language as tl


@triton.jit
def product_kernel(x_ptr, w_ptr, out_ptr, tokens, n, k, TILE: tl.constexpr):
    tile, across = tl.program_id(0).to(tl.int64), tl.cdiv(n, TILE)
    rows = tile // across * TILE + tl.arange(0, TILE)[:, None]
    columns = tile % across * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        steps = start + tl.arange(0, TILE)
        x = tl.load(x_ptr + rows * k + steps[None, :], (rows < tokens) & (steps[None, :] < k), 0.0)
        w = tl.load(w_ptr + columns * k + steps[:, None], (columns < n) & (steps[:, None] < k), 0.0)
        total = tl.dot(x, w, total, input_precision="ieee")
    tl.store(out_ptr + rows * n + columns, total, (rows < tokens) & (columns < n))


def product(x, weight):
    """x @ weight.T, in float32."""
    (tokens, k), n = x.shape, len(weight)
    out = torch.empty(tokens, n, dtype=torch.float32, device=x.device)
    tiles = triton.cdiv(tokens, 64) * triton.cdiv(n, 64)
    product_kernel[(tiles,)](x.contiguous(), weight.contiguous(), out, tokens, n, k, TILE=64)
    return out


@triton.jit
def elementwise_kernel(a_ptr, b_ptr, out_ptr, count, MULTIPLY: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    a, b = tl.load(a_ptr + at, at < count), tl.load(b_ptr + at, at < count)
    tl.store(out_ptr + at, a * b if MULTIPLY else a + b, at < count)


def elementwise(a, b, multiply):
    out = torch.empty_like(a)
    elementwise_kernel[(triton.cdiv(a.numel(), 2048),)](a, b, out, a.numel(), multiply, BLOCK=2048)
    return out


@triton.jit
def attend_kernel(
    q_ptr, cache_ptr, table_ptr, seen_ptr, out_ptr, scale, pages, page_stride, head_stride,
    slot_stride, PAGE: tl.constexpr, GROUP: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    token, head, dims = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, BLOCK)
    own = (token * tl.num_programs(1) + head) * SIZE + dims
    q = tl.load(q_ptr + own, dims < SIZE, 0.0).to(tl.float32)
    seen = tl.load(seen_ptr + token)
    top, weight, total = float("-inf"), 0.0, tl.zeros((BLOCK,), tl.float32)
    for start in range(0, seen, 32):
        past = start + tl.arange(0, 32)
        number = tl.load(table_ptr + token * pages + past // PAGE, past < seen, 0).to(tl.int64)
        slot = number * page_stride + head // GROUP * head_stride + past % PAGE * slot_stride
        keys = cache_ptr + slot[:, None] + dims[None, :]
        wanted = (past < seen)[:, None] & (dims < SIZE)[None, :]
        scores = tl.sum(tl.load(keys, wanted, 0.0).to(tl.float32) * q[None, :], 1) * scale
        scores = tl.where(past < seen, scores, float("-inf"))
        higher = tl.maximum(top, tl.max(scores))
        weights, shrink = tl.exp(scores - higher), tl.exp(top - higher)
        values = tl.load(keys + SIZE, wanted, 0.0).to(tl.float32)
        total = total * shrink + tl.sum(weights[:, None] * values, 0)
        top, weight = higher, weight * shrink + tl.sum(weights)
    tl.store(out_ptr + own, tl.where(seen > 0, total / weight, 0.0), dims < SIZE)


def attend(q, cache, table, seen, scale):
    """One program for each token and head, with an online softmax."""
    tokens, kv_heads, group, size = q.shape
    out = torch.empty_like(q := q.contiguous())
    attend_kernel[tokens, kv_heads * group](
        q, cache, table, seen, out, scale, table.shape[1], *cache.stride()[:3],
        PAGE=cache.shape[2], GROUP=group, SIZE=size, BLOCK=triton.next_power_of_2(size),
    )  # fmt: skip
    return out
