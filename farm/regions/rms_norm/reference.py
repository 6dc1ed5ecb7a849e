import torch

from farm.tasks.wide import wide


def reference(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    y = wide(x)
    y = y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + eps)
    return y.to(x.dtype) * weight
