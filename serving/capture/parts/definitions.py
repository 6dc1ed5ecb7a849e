"""What the names in a traced program mean, in torch."""

import torch
from torch import add, mul, sub
from torch.nn.functional import gelu, layer_norm, linear, relu, silu

from farm.tasks.wide import wide


def cuda_skinny_unquantized_gemm(x, weight):
    return linear(x, weight)


def dequantised(values, scales):
    """Each scale is that of a block, which may be a row, a column or the whole matrix."""
    scales = scales.reshape(scales.shape if scales.dim() == 2 else (1, -1))
    for axis, (size, blocks) in enumerate(zip(values.shape, scales.shape, strict=True)):
        if blocks not in (1, size):
            scales = scales.repeat_interleave(128, axis).narrow(axis, 0, size)
    return values.to(scales.dtype) * scales


def cutlass_scaled_mm(out, a, b, a_scales, b_scales, bias):
    product = linear(dequantised(a, a_scales), dequantised(b, b_scales).T)
    out.copy_(product if bias is None else product + bias)


def store(k, v, cache, slots):
    """A token whose slot is -1 leaves the cache as it was."""
    _, kv_heads, page, _ = cache.shape
    new = torch.cat([x.reshape(len(slots), kv_heads, -1) for x in (k, v)], -1)
    pages, places = slots.clamp(0) // page, slots.clamp(0) % page
    cache[pages, :, places] = new.where(slots[:, None, None] >= 0, cache[pages, :, places])


def reach(tokens, starts, lengths):
    """Each token's request, and how many of that request's slots it sees. Padding sees none."""
    numbers = torch.arange(tokens, dtype=starts.dtype, device=starts.device)
    requests = torch.bucketize(numbers, starts[1:], right=True).clamp(max=len(lengths) - 1)
    seen = lengths[requests] + numbers + 1 - starts[requests + 1]
    return requests, seen * (numbers < starts[-1])


def attend(q, cache, table, seen, scale):
    """q is [tokens, KV heads, heads of each, size], and each token has a row of the table."""
    out, places = (
        torch.empty_like(q),
        torch.arange(table.shape[1] * cache.shape[2], device=q.device),
    )
    for first in range(0, len(q), 64):
        rows = slice(first, first + 64)
        unseen = places >= seen[rows, None, None, None]
        held = cache[table[rows]].transpose(1, 2).flatten(2, 3)
        keys, values = held.masked_fill_(unseen.mT, 0).chunk(2, -1)  # They may hold NaN.
        scores = (wide(q[rows]) @ wide(keys).mT * scale).masked_fill(unseen, -torch.inf)
        out[rows] = scores.softmax(-1).masked_fill(unseen, 0).to(q.dtype) @ values
    return out


def attention(q, k, v, cache, slots, table, starts, lengths, scale):
    """Causal attention, after k and v have gone into the cache."""
    store(k, v, cache, slots)
    requests, seen = reach(len(q), starts, lengths)
    q = q.reshape(len(q), cache.shape[1], -1, cache.shape[3] // 2)
    return attend(q, cache, table[requests], seen, scale).flatten(1)
