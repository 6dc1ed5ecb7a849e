import torch

from farm.tasks.wide import wide


def reference(
    q: torch.Tensor, cache: torch.Tensor, table: torch.Tensor, lengths: torch.Tensor, scale: float
) -> torch.Tensor:
    keys, values = cache[table].flatten(1, 2).transpose(1, 2).chunk(2, -1)
    scores = wide(q).unflatten(1, (cache.shape[2], -1)) @ wide(keys).mT * scale
    unseen = torch.arange(keys.shape[2], device=q.device) >= lengths[:, None, None, None]
    weights = scores.masked_fill(unseen, -torch.inf).softmax(-1)
    return (weights.to(q.dtype) @ values).flatten(1, 2)
