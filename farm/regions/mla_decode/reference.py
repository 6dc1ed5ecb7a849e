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
    scores = wide(torch.cat([q_latent, q_rope], -1)) @ wide(keys).mT * scale
    unseen = torch.arange(keys.shape[1], device=keys.device) >= lengths[:, None, None]
    weights = scores.masked_fill(unseen, -torch.inf).softmax(-1)
    return weights.to(keys.dtype) @ keys[..., :512]
