import torch
from torch import Tensor

from farm.tasks.wide import wide


def normed(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    summed = wide(x) + wide(residual)
    y = summed * torch.rsqrt(summed.pow(2).mean(-1, keepdim=True) + eps)
    return y.to(x.dtype) * weight, summed.to(x.dtype)


def projected(x: Tensor, w_qkv: Tensor, angles: Tensor, kv_heads: int) -> tuple[Tensor, ...]:
    heads = (x @ w_qkv.to(x.dtype).T).unflatten(1, (-1, angles.shape[1]))
    (first, second), (cos, sin) = heads[:, :-kv_heads].chunk(2, -1), angles[:, None].chunk(2, -1)
    turned = torch.cat([first * cos - second * sin, second * cos + first * sin], -1)
    q = turned[:, :-kv_heads].unflatten(1, (kv_heads, -1))
    return q, torch.cat([turned[:, -kv_heads:], heads[:, -kv_heads:]], -1)


def attended(q: Tensor, cache: Tensor, table: Tensor, lengths: Tensor) -> Tensor:
    held = cache[table].flatten(1, 2).transpose(1, 2)
    unseen = torch.arange(held.shape[2], device=q.device) >= lengths[:, None, None, None]
    keys, values = held.masked_fill_(unseen.mT, 0).chunk(2, -1)
    scores = (wide(q) @ wide(keys).mT * q.shape[3] ** -0.5).masked_fill(unseen, -torch.inf)
    return (scores.softmax(-1).masked_fill(unseen, 0).to(q.dtype) @ values).flatten(1)


def reference(
    x: Tensor, residual: Tensor, positions: Tensor, cache: Tensor, slots: Tensor, table: Tensor,
    lengths: Tensor, cos_sin: Tensor, norm1: Tensor, w_qkv: Tensor, w_o: Tensor, norm2: Tensor,
    w13: Tensor, w2: Tensor, eps: float,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    _, page, kv_heads, _ = cache.shape
    x, residual = normed(x, residual, norm1, eps)
    q, new = projected(x, w_qkv, cos_sin[positions], kv_heads)
    live = slots >= 0
    cache[slots[live] // page, slots[live] % page] = new[live]
    x = attended(q, cache, table, lengths) @ w_o.to(x.dtype).T
    x, residual = normed(x, residual, norm2, eps)
    gate, up = (x @ w13.to(x.dtype).T).chunk(2, -1)
    return (torch.nn.functional.silu(gate) * up) @ w2.to(x.dtype).T, residual, cache
