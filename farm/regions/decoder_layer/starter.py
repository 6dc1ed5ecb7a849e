"""A decoder layer in seven launches of three kernels, which a megakernel would make one."""

import torch
import triton
import triton.language as tl

TARGET_REGION = "decoder_layer"


@triton.jit
def add_and_norm(x_ptr, residual_ptr, w_ptr, out_ptr, sum_ptr, width, eps, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0).to(tl.int64) * width + columns, columns < width
    summed = tl.load(x_ptr + at, inside, other=0).to(tl.float32)
    summed += tl.load(residual_ptr + at, inside, other=0).to(tl.float32)
    scaled = summed * tl.rsqrt(tl.sum(summed * summed) / width + eps)
    tl.store(out_ptr + at, scaled * tl.load(w_ptr + columns, inside).to(tl.float32), inside)
    tl.store(sum_ptr + at, summed, inside)


@triton.jit
def multiply(a_ptr, w_ptr, out_ptr, tokens, n, k, GATED: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * 64 + tl.arange(0, 64)[:, None]
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    total, up = tl.zeros((64, 64), tl.float32), tl.zeros((64, 64), tl.float32)
    for start in range(0, k, 64):
        steps = start + tl.arange(0, 64)
        a = tl.load(a_ptr + rows * k + steps[None, :], rows < tokens, other=0)
        total = tl.dot(a, tl.load(w_ptr + columns * k + steps[:, None]), total)
        if GATED:
            up = tl.dot(a, tl.load(w_ptr + (n + columns) * k + steps[:, None]), up)
    if GATED:
        total = total * tl.sigmoid(total) * up
    tl.store(out_ptr + rows * n + columns, total, rows < tokens)


@triton.jit
def rotated(heads, wanted, angles, dims, D: tl.constexpr):
    cos = tl.load(angles + dims % (D // 2)).to(tl.float32)
    sin = tl.load(angles + D // 2 + dims % (D // 2)).to(tl.float32)
    own = tl.load(heads + dims, wanted, other=0).to(tl.float32)
    other = tl.load(heads + (dims + D // 2) % D, wanted, other=0).to(tl.float32)
    return (own * cos + tl.where(dims < D // 2, -other, other) * sin).to(tl.bfloat16)


@triton.jit
def attend(
    qkv_ptr, positions_ptr, cos_sin_ptr, cache_ptr, slots_ptr, table_ptr, lengths_ptr, out_ptr,
    scale, pages, page, kv_heads, group, page_stride, slot_stride, head_stride, D: tl.constexpr,
):  # fmt: skip
    """The online softmax starts from the new token, so that no program reads what it stores."""
    sequence, kv_head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    heads, dims = tl.arange(0, 16)[:, None], tl.arange(0, D)[None, :]
    row = qkv_ptr + sequence * (group + 2) * kv_heads * D
    angles = cos_sin_ptr + tl.load(positions_ptr + sequence) * D
    q = rotated(row + (kv_head * group + heads) * D, heads < group, angles, dims, D)
    key = rotated(row + (group * kv_heads + kv_head) * D, dims < D, angles, dims, D)
    value = tl.load(row + ((group + 1) * kv_heads + kv_head) * D + dims)
    cache_ptr += kv_head * head_stride
    slot = tl.load(slots_ptr + sequence)
    if slot >= 0:
        new = cache_ptr + slot // page * page_stride + slot % page * slot_stride + dims
        tl.store(new, key)
        tl.store(new + D, value)

    top = tl.sum(q.to(tl.float32) * key.to(tl.float32), 1, keep_dims=True) * scale
    weight = tl.full((16, 1), 1, tl.float32)
    total = weight * value.to(tl.float32)
    earlier = tl.load(lengths_ptr + sequence) - 1
    for start in range(0, earlier, 64):
        past = start + tl.arange(0, 64)
        seen = past < earlier
        number = tl.load(table_ptr + sequence * pages + past // page, seen, other=0)
        keys = cache_ptr + (number * page_stride + past % page * slot_stride)[:, None] + dims
        scores = tl.where(seen[None, :], tl.dot(q, tl.load(keys).T) * scale, float("-inf"))
        higher = tl.maximum(top, tl.max(scores, 1, keep_dims=True))
        weights, shrink = tl.exp(scores - higher), tl.exp(top - higher)
        values = tl.load(keys + D, seen[:, None], other=0)  # Other slots may hold NaN.
        total = total * shrink + tl.dot(weights.to(q.dtype), values)
        weight = weight * shrink + tl.sum(weights, 1, keep_dims=True)
        top = higher
    at = ((sequence * kv_heads + kv_head) * group + heads) * D + dims
    tl.store(out_ptr + at, total / weight, heads < group)


def normed(x, residual, weight, eps):
    (tokens, width), out, summed = x.shape, torch.empty_like(x), torch.empty_like(x)
    block = triton.next_power_of_2(width)
    add_and_norm[(tokens,)](x, residual, weight, out, summed, width, eps, block)
    return out, summed


def product(a, w, gated=False):
    (tokens, k), n = a.shape, len(w) // 2 if gated else len(w)
    out = a.new_empty(tokens, n)
    multiply[triton.cdiv(tokens, 64), n // 64](a, w, out, tokens, n, k, gated)
    return out


def run(
    x, residual, positions, cache, slots, table, lengths, cos_sin, norm1, w_qkv, w_o, norm2, w13,
    w2, eps,
):  # fmt: skip
    (_, page, kv_heads, _), size = cache.shape, cos_sin.shape[1]
    x, residual = normed(x, residual, norm1, eps)
    attended = x.new_empty(len(x), w_o.shape[1])
    attend[len(x), kv_heads](
        product(x, w_qkv), positions, cos_sin, cache, slots, table, lengths, attended, size**-0.5,
        table.shape[1], page, kv_heads, w_o.shape[1] // size // kv_heads, *cache.stride()[:3], size,
    )  # fmt: skip
    x, residual = normed(product(attended, w_o), residual, norm2, eps)
    return product(product(x, w13, gated=True), w2), residual, cache
