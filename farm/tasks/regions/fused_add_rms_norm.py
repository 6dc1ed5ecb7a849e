"""run(x: bf16[T, H], residual: bf16[T, H], weight: bf16[H], eps: float) -> (normed, summed)"""

from dataclasses import replace
from typing import Any

import torch

from farm.tasks.region import Region, activations
from farm.tasks.regions import rms_norm
from farm.tasks.task import wide


def reference(
    x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, eps: float
) -> tuple[torch.Tensor, torch.Tensor]:
    summed = wide(x) + wide(residual)
    y = summed * torch.rsqrt(summed.pow(2).mean(-1, keepdim=True) + eps)
    return y.to(x.dtype) * weight, summed.to(x.dtype)


def arguments(tokens: int, width: int) -> list[Any]:
    return [activations(tokens, width), *rms_norm.arguments(tokens, width)]


REGION = Region(
    reference=reference,
    arguments=arguments,
    flops_per_input=5,
    place=replace(rms_norm.PLACE, tensors=2),
)
