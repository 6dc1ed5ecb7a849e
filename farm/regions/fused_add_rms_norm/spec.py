"""run(x: bf16[T, H], residual: bf16[T, H], weight: bf16[H], eps: float) -> (normed, summed)"""

from dataclasses import replace
from typing import Any

from farm.regions.fused_add_rms_norm.reference import reference
from farm.regions.rms_norm import spec as rms_norm
from farm.tasks.inputs import draws
from farm.tasks.operands import Operand
from farm.tasks.region import Region


def arguments(tokens: int, width: int) -> list[Any]:
    return [draws.activations(tokens, width), *rms_norm.arguments(tokens, width)]


REGION = Region(
    reference=reference,
    inputs={
        "x": Operand("bfloat16", "tokens, width"),
        "residual": Operand("bfloat16", "tokens, width"),
        "weight": Operand("bfloat16", "width"),
    },
    outputs=[Operand("bfloat16", "tokens, width"), Operand("bfloat16", "tokens, width")],
    arguments=arguments,
    flops_per_input=5,
    place=replace(rms_norm.PLACE, tensors=2, own_models=True),
)
