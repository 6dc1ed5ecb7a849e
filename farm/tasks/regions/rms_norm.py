"""run(x: bf16[T, H], weight: bf16[H], eps: float) -> bf16[T, H]"""

from typing import Any

import torch

from farm.tasks.info import Place
from farm.tasks.region import Region, activations, norm_weight
from farm.tasks.task import wide


def reference(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    y = wide(x)
    y = y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + eps)
    return y.to(x.dtype) * weight


def arguments(tokens: int, width: int) -> list[Any]:
    # Two values of eps, so that a kernel cannot have one built in.
    return [activations(tokens, width), norm_weight(width), 1e-5 if width % 512 == 0 else 1e-6]


PLACE = Place(
    "vllm.model_executor.layers.layernorm:RMSNorm",
    tensors=1,
    attributes=("weight", "variance_epsilon"),
    conditions={"has_weight": True, "variance_size_override": None},
)
REGION = Region(reference=reference, arguments=arguments, flops_per_input=4, place=PLACE)
