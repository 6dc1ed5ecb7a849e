import torch

from farm.tasks.wide import wide


def reference(
    q_latent: torch.Tensor,
    q_rope: torch.Tensor,
    cache: torch.Tensor,
    table: torch.Tensor,
    lengths: torch.Tensor,
    scale: float,
) -> torch.Tensor:
    keys = cache[table].flatten(1, 2)
    unseen = torch.arange(keys.shape[1], device=keys.device) >= lengths[:, None, None]
    keys.masked_fill_(unseen.mT, 0)  # They may hold NaN, which a weight of 0 would not remove.
    scores = wide(torch.cat([q_latent, q_rope], -1)) @ wide(keys).mT * scale
    weights = scores.masked_fill(unseen, -torch.inf).softmax(-1)
    return weights.to(keys.dtype) @ keys[..., :512]
