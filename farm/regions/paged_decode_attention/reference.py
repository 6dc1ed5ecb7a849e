import torch

from farm.tasks.wide import wide


def reference(
    q: torch.Tensor, cache: torch.Tensor, table: torch.Tensor, lengths: torch.Tensor, scale: float
) -> torch.Tensor:
    slots = cache[table].flatten(1, 2).transpose(1, 2)
    unseen = torch.arange(slots.shape[2], device=q.device) >= lengths[:, None, None, None]
    # They may hold NaN, which a weight of 0 would not remove.
    keys, values = slots.masked_fill_(unseen.mT, 0).chunk(2, -1)
    scores = wide(q).unflatten(1, (cache.shape[2], -1)) @ wide(keys).mT * scale
    weights = scores.masked_fill(unseen, -torch.inf).softmax(-1)
    return (weights.to(q.dtype) @ values).flatten(1, 2)
