"""run(x: bf16[T, 2D]) -> bf16[T, D]"""

import torch

from farm.tasks.info import Place
from farm.tasks.region import Region, activations


def reference(x: torch.Tensor) -> torch.Tensor:
    gate, up = x.chunk(2, dim=-1)
    return torch.nn.functional.silu(gate) * up


REGION = Region(
    reference=reference,
    arguments=lambda tokens, width: [activations(tokens, 2 * width)],
    flops_per_input=3,
    width="intermediate_size",
    place=Place("vllm.model_executor.layers.activation:SiluAndMul", tensors=1),
)
