"""run(x: bf16[T, H], weight: bf16[H], eps: float) -> bf16[T, H]"""

from typing import Any

from farm.regions.rms_norm.reference import reference
from farm.tasks.info import Place
from farm.tasks.inputs import draws
from farm.tasks.operands import Operand
from farm.tasks.region import Region


def arguments(tokens: int, width: int) -> list[Any]:
    eps = 1e-5 if width % 512 == 0 else 1e-6  # So that a kernel cannot have one built in.
    return [draws.activations(tokens, width), draws.norm_weight(width), eps]


PLACE = Place(
    "vllm.model_executor.layers.layernorm:RMSNorm",
    tensors=1,
    attributes=("weight", "variance_epsilon"),
    conditions={"has_weight": True, "variance_size_override": None},
)
REGION = Region(
    reference=reference,
    inputs={
        "x": Operand("bfloat16", "tokens, width"),
        "weight": Operand("bfloat16", "width"),
    },
    outputs=[Operand("bfloat16", "tokens, width")],
    arguments=arguments,
    flops_per_input=4,
    place=PLACE,
)
