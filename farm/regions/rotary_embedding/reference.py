import torch


def reference(
    positions: torch.Tensor, q: torch.Tensor, k: torch.Tensor, cos_sin: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    cos, sin = cos_sin[positions, None].chunk(2, -1)
    for heads in (q, k):
        rotated = heads[..., : cos_sin.shape[1]]
        first, second = rotated.chunk(2, -1)
        rotated.copy_(torch.cat([first * cos - second * sin, second * cos + first * sin], -1))
    return q, k
