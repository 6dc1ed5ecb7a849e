"""A region of one's own. run(x: bf16[T, 2D]) -> bf16[T, D]"""

import torch
from torch.nn import functional

from farm import Place, Region


def reference(x):
    gate, up = x.chunk(2, dim=-1)
    return functional.gelu(gate, approximate="tanh") * up


REGION = Region(
    reference=reference,
    arguments=lambda tokens, width: [torch.randn(tokens, 2 * width).bfloat16()],
    flops_per_input=5,
    width="intermediate_size",
    place=Place(
        "vllm.model_executor.layers.activation:GeluAndMul",
        tensors=1,
        conditions={"approximate": "tanh"},
    ),
    without_families=["minus 10"],
)
