import torch

from farm.tasks.wide import wide


def reference(
    x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, eps: float
) -> tuple[torch.Tensor, torch.Tensor]:
    summed = wide(x) + wide(residual)
    y = summed * torch.rsqrt(summed.pow(2).mean(-1, keepdim=True) + eps)
    return y.to(x.dtype) * weight, summed.to(x.dtype)
