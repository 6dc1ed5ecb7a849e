"""Sorting tokens by expert. Each program counts, and then places, those of a few experts."""

import triton
import triton.language as tl

TARGET_REGION = "moe_dispatch_384expert"
EXPERTS, GROUP, CHUNK = 384, 32, 256


@triton.jit
def count(ids_ptr, counts_ptr, total, GROUP: tl.constexpr, CHUNK: tl.constexpr):
    experts = tl.program_id(0) * GROUP + tl.arange(0, GROUP)
    counts = tl.zeros((GROUP,), tl.int32)
    for start in range(0, total, CHUNK):
        flat = start + tl.arange(0, CHUNK)[None, :]
        ids = tl.load(ids_ptr + flat, flat < total, other=-1)
        counts += tl.sum((ids == experts[:, None]).to(tl.int32), 1)
    tl.store(counts_ptr + experts, counts)


@triton.jit
def place(
    ids_ptr, counts_ptr, slots_ptr, owners_ptr, used_ptr, total,
    BLOCK: tl.constexpr, EXPERTS: tl.constexpr, GROUP: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    experts = tl.program_id(0) * GROUP + tl.arange(0, GROUP)[:, None]
    others = tl.arange(0, 512)[None, :]
    all_blocks = tl.cdiv(tl.load(counts_ptr + others, others < EXPERTS, other=0), BLOCK)
    first_block = tl.sum(tl.where(others < experts, all_blocks, 0), 1, keep_dims=True)
    blocks = tl.cdiv(tl.load(counts_ptr + experts), BLOCK)
    tl.store(used_ptr, tl.sum(all_blocks) * BLOCK)
    for block in range(tl.max(blocks)):
        tl.store(owners_ptr + first_block + block, experts, block < blocks)

    free = first_block * BLOCK
    for start in range(0, total, CHUNK):
        flat = start + tl.arange(0, CHUNK)[None, :]
        hits = (tl.load(ids_ptr + flat, flat < total, other=-1) == experts).to(tl.int32)
        tl.store(slots_ptr + free + tl.cumsum(hits, 1) - 1, flat, hits > 0)
        free += tl.sum(hits, 1, keep_dims=True)
    padding = free + tl.arange(0, BLOCK)[None, :]
    tl.store(slots_ptr + padding, total, padding < (first_block + blocks) * BLOCK)


def run(topk_ids, block_size):
    total = topk_ids.numel()
    length = total + min(total, EXPERTS) * (block_size - 1)
    sizes = EXPERTS, length, triton.cdiv(length, block_size), 1
    counts, slots, owners, used = (topk_ids.new_empty(size) for size in sizes)
    grid = (EXPERTS // GROUP,)
    count[grid](topk_ids, counts, total, GROUP, CHUNK)
    place[grid](topk_ids, counts, slots, owners, used, total, block_size, EXPERTS, GROUP, CHUNK)
    return slots, owners, used
