"""The same search for a layer of 384 experts, for which vLLM has no tuned configuration.

python examples/drivers/autotune_moe.py [SERVING_SETUP]
"""

import sys

from autotune import tune

KERNEL = '''
import math

import torch
import triton
import triton.language as tl

CHUNK = 4096

@triton.jit
def route(
    ids_ptr, order_ptr, tiles_ptr, pairs, M: tl.constexpr, FEW: tl.constexpr, CHUNK: tl.constexpr
):
    """Sorts the pairs of token and expert. A tile is an expert and up to M places in that order.

    A program is an expert or, with FEW, a pair. Some tiles are empty. Padding has the expert -1,
    so it comes first, and gets no tile.
    """
    me = tl.program_id(0)
    expert = tl.load(ids_ptr + me) if FEW else me
    first, count, rank = 0, 0, 0
    for start in range(0, pairs, CHUNK):
        flat = start + tl.arange(0, CHUNK)
        ids = tl.load(ids_ptr + flat, flat < pairs, other=expert + 1)
        first += tl.sum((ids < expert).to(tl.int32))
        count += tl.sum((ids == expert).to(tl.int32))
        if FEW:
            rank += tl.sum(((ids == expert) & (flat < me)).to(tl.int32))
    last = first + count
    if FEW:
        tl.store(order_ptr + first + rank, me)
        leads = (rank % M == 0) & (expert >= 0)
        describe(tiles_ptr + 3 * me, expert, first + rank, tl.where(leads, last, 0))
    else:
        if me == 0:
            for tile in range(first // M):
                describe(tiles_ptr + 3 * tile, 0, 0, 0)
        free = first
        for start in range(0, pairs, CHUNK):
            flat = start + tl.arange(0, CHUNK)
            hits = (tl.load(ids_ptr + flat, flat < pairs, other=-1) == expert).to(tl.int32)
            tl.store(order_ptr + free + tl.cumsum(hits, 0) - 1, flat, hits > 0)
            free += tl.sum(hits)
        for tile in range(last // M - first // M + 1):
            describe(tiles_ptr + 3 * (first // M + expert + tile), expert, first + tile * M, last)

@triton.jit
def describe(tile_ptr, expert, first, last):
    tl.store(tile_ptr, expert)
    tl.store(tile_ptr + 1, first)
    tl.store(tile_ptr + 2, last)

@triton.jit
def first_product(
    x_ptr, w_ptr, out_ptr, order_ptr, tiles_ptr, top_k,
    n: tl.constexpr, k: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
):
    tile = tiles_ptr + 3 * tl.program_id(1)
    expert, first, last = tl.load(tile).to(tl.int64), tl.load(tile + 1), tl.load(tile + 2)
    if first < last:
        places = first + tl.arange(0, M)[:, None]
        pairs = tl.load(order_ptr + tl.minimum(places, last - 1))
        columns = tl.program_id(0) * N + tl.arange(0, N)[None, :]
        rows = x_ptr + (pairs // top_k).to(tl.int64) * k + tl.arange(0, K)[None, :]
        matrix = w_ptr + expert * 2 * n * k + (columns * k + tl.arange(0, K)[:, None])
        gate, up = tl.zeros((M, N), tl.float32), tl.zeros((M, N), tl.float32)
        for offset in range(0, k, K):
            x = tl.load(rows + offset, places < last, other=0.0)
            gate = tl.dot(x, tl.load(matrix + offset), gate)
            up = tl.dot(x, tl.load(matrix + n * k + offset), up)
        tl.store(out_ptr + places * n + columns, gate * tl.sigmoid(gate) * up, places < last)

@triton.jit
def second_product(
    a_ptr, w_ptr, out_ptr, order_ptr, tiles_ptr, weights_ptr, n: tl.constexpr, k: tl.constexpr,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, SPAN: tl.constexpr,
):
    """A program does SPAN columns, as k is too short to keep it busy with N."""
    tile = tiles_ptr + 3 * tl.program_id(1)
    expert, first, last = tl.load(tile).to(tl.int64), tl.load(tile + 1), tl.load(tile + 2)
    if first < last:
        places = first + tl.arange(0, M)[:, None]
        known = tl.minimum(places, last - 1)
        pairs = tl.load(order_ptr + known).to(tl.int64)
        weights = tl.load(weights_ptr + pairs)
        rows = a_ptr + known * k + tl.arange(0, K)[None, :]
        matrix = w_ptr + expert * n * k + tl.arange(0, K)[:, None]
        if K == k:
            a = tl.load(rows)
        for start in range(0, SPAN, N):
            columns = tl.program_id(0) * SPAN + start + tl.arange(0, N)[None, :]
            if K == k:
                total = tl.dot(a, tl.load(matrix + columns * k))
            else:
                total = tl.zeros((M, N), tl.float32)
                for offset in range(0, k, K):
                    w = tl.load(matrix + columns * k + offset)
                    total = tl.dot(tl.load(rows + offset), w, total)
            tl.store(out_ptr + pairs * n + columns, total * weights, places < last)

@triton.jit
def add_up(parts_ptr, ids_ptr, out_ptr, n: tl.constexpr, TOP_K: tl.constexpr, N: tl.constexpr):
    token, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * N + tl.arange(0, N)
    total = tl.zeros((N,), tl.float32)
    written = (columns < n) & (tl.load(ids_ptr + token * TOP_K) >= 0)
    for rank in tl.static_range(TOP_K):
        total += tl.load(parts_ptr + (token * TOP_K + rank) * n + columns, written, other=0.0)
    tl.store(out_ptr + token * n + columns, total, columns < n)

def run(x, w13, w2, topk_weights, topk_ids):
    (experts, hidden, inner), pairs, top_k = w2.shape, topk_ids.numel(), topk_ids.shape[1]
    if few := pairs < experts:
        rows, first, second, span, warps = 16, (32, 256, 4), (64, 3), 128, 4
    elif pairs <= 32 * experts:
        rows, first, second, span, warps = 32, (64, 128, 3), (64, 3), 512, 4
    else:
        rows, first, second, span, warps = 128, (128, 64, $stages), (64, 4), $span, 8
    count = pairs if few else pairs // rows + experts
    order, tiles = topk_ids.new_empty(pairs), topk_ids.new_empty(count, 3)
    chunk = min(CHUNK, triton.next_power_of_2(pairs))
    route[(min(pairs, experts),)](topk_ids, order, tiles, pairs, rows, few, chunk)

    activated, parts = x.new_empty(pairs, inner), x.new_empty(pairs, hidden)
    n, k, stages = first
    first_product[inner // n, count](
        x, w13, activated, order, tiles, top_k, inner, hidden, rows, n, math.gcd(k, hidden),
        num_warps=warps, num_stages=stages,
    )
    (n, stages), span = second, math.gcd(span, hidden)
    second_product[hidden // span, count](
        activated, w2, parts, order, tiles, topk_weights, hidden, inner,
        rows, n, 256 if inner == 256 else 128, span, num_warps=warps, num_stages=stages,
    )
    out = torch.empty_like(x)
    add_up[len(x), triton.cdiv(hidden, 1024)](parts, topk_ids, out, hidden, top_k, 1024)
    return out
'''
SPACE = {"span": [1024, 3584], "stages": [3, 4]}

if __name__ == "__main__":
    tune(KERNEL, "fused_moe", SPACE, *sys.argv[1:2])
