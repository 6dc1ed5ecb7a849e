"""The same search for a layer of 384 experts, for which vLLM has no tuned configuration.

python examples/drivers/autotune_moe.py [SERVING_SETUP]
"""

import sys

from autotune import tune

KERNEL = '''
import torch
import triton
import triton.language as tl

@triton.jit
def route(ids_ptr, order_ptr, groups_ptr, pairs, FEW: tl.constexpr, CHUNK: tl.constexpr):
    """A group is an expert and its span of `order`. With FEW, its first pair stands for it."""
    group = tl.program_id(0)
    expert = tl.load(ids_ptr + group) if FEW else group
    first, leader = 0, pairs
    for start in range(0, pairs, CHUNK):
        flat = start + tl.arange(0, CHUNK)
        ids = tl.load(ids_ptr + flat, flat < pairs, other=expert + 1)
        first += tl.sum((ids < expert).to(tl.int32))
        leader = tl.minimum(leader, tl.min(tl.where(ids == expert, flat, pairs)))
    last = first
    for start in range(0, tl.where(leader == group, pairs, 0) if FEW else pairs, CHUNK):
        flat = start + tl.arange(0, CHUNK)
        hits = (tl.load(ids_ptr + flat, flat < pairs, other=-1) == expert).to(tl.int32)
        tl.store(order_ptr + last + tl.cumsum(hits, 0) - 1, flat, hits > 0)
        last += tl.sum(hits)
    tl.store(groups_ptr + 3 * group, expert)
    tl.store(groups_ptr + 3 * group + 1, first)
    tl.store(groups_ptr + 3 * group + 2, last)

@triton.jit
def multiply(
    a_ptr, w_ptr, out_ptr, order_ptr, groups_ptr, weights_ptr,
    top_k, n: tl.constexpr, k: tl.constexpr,
    GATED: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
):
    group = groups_ptr + 3 * tl.program_id(1)
    expert, first, last = tl.load(group).to(tl.int64), tl.load(group + 1), tl.load(group + 2)
    columns = tl.program_id(0) * N + tl.arange(0, N)[None, :]
    w_ptr += (expert * (2 * n if GATED else n) + columns) * k + tl.arange(0, K)[:, None]
    for start in range(first, last, M):
        places = start + tl.arange(0, M)[:, None]
        pairs = tl.load(order_ptr + places, places < last, other=0).to(tl.int64)
        rows = a_ptr + (pairs // top_k if GATED else pairs) * k + tl.arange(0, K)[None, :]
        total, up = tl.zeros((M, N), tl.float32), tl.zeros((M, N), tl.float32)
        for offset in range(0, k, K):
            a = tl.load(rows + offset)
            total = tl.dot(a, tl.load(w_ptr + offset), total)
            if GATED:
                up = tl.dot(a, tl.load(w_ptr + n * k + offset), up)
        total *= tl.sigmoid(total) * up if GATED else tl.load(weights_ptr + pairs)
        tl.store(out_ptr + pairs * n + columns, total, places < last)

def run(x, w13, w2, topk_weights, topk_ids):
    (experts, hidden, inner), pairs, top_k = w2.shape, topk_ids.numel(), topk_ids.shape[1]
    count = min(pairs, experts)
    order, groups = topk_ids.new_empty(pairs), topk_ids.new_empty(count, 3)
    route[(count,)](topk_ids, order, groups, pairs, pairs < experts, 1024)
    rows = 16 if pairs <= 4 * experts else $rows if pairs <= 32 * experts else 64
    activated, parts = x.new_empty(pairs, inner), x.new_empty(pairs, hidden)
    shared = order, groups, topk_weights, top_k
    multiply[inner // $gated, count](
        x, w13, activated, *shared, inner, hidden, True, rows, $gated, 128, num_stages=$stages
    )
    multiply[hidden // 128, count](
        activated, w2, parts, *shared, hidden, inner, False, rows, 128, 64
    )
    return parts.view(-1, top_k, hidden).sum(1)
'''
SPACE = {"rows": [16, 32], "gated": [32, 64], "stages": [3, 4]}

if __name__ == "__main__":
    tune(KERNEL, "fused_moe", SPACE, *sys.argv[1:2])
