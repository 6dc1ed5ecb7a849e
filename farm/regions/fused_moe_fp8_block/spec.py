"""run(x, w13: fp8, w2: fp8, w13_scale, w2_scale, topk_weights, topk_ids) -> bf16[T, H]

As fused_moe, with weights in float8_e4m3fn and a float32 scale for each 128x128 block of them.
The rows of both products may be quantised in groups of 128, as the reference's are.
"""

from dataclasses import replace
from typing import Any

from farm.regions.fused_moe import spec as fused_moe
from farm.regions.fused_moe_fp8_block.reference import reference
from farm.tasks.info import OWN
from farm.tasks.inputs import draws
from farm.tasks.operands import Operand


def arguments(
    tokens: int, hidden: int, intermediate: int, experts: int, top_k: int, pattern: str = OWN
) -> list[Any]:
    outer, inner = hidden // draws.FP8_BLOCK, intermediate // draws.FP8_BLOCK
    return [
        draws.normal(tokens, hidden),
        draws.fp8(experts, 2 * intermediate, hidden),
        draws.fp8(experts, hidden, intermediate),
        draws.fp8_scales(experts, 2 * inner, outer, size=hidden**-0.5),
        draws.fp8_scales(experts, outer, inner, size=intermediate**-0.5),
        draws.routing_weights(tokens, top_k),
        draws.routing(pattern, tokens, experts, top_k),
    ]


REGION = replace(
    fused_moe.REGION,
    reference=reference,
    inputs={
        "x": Operand("bfloat16", "tokens, hidden"),
        "w13": Operand(
            "float8_e4m3fn", "experts, 2 * intermediate, hidden", kept=True, uncopied=True
        ),
        "w2": Operand("float8_e4m3fn", "experts, hidden, intermediate", kept=True, uncopied=True),
        "w13_scale": Operand(
            "float32", "experts, 2 * intermediate // 128, hidden // 128", kept=True
        ),
        "w2_scale": Operand("float32", "experts, hidden // 128, intermediate // 128", kept=True),
        "topk_weights": Operand("float32", "tokens, top_k", kept=True),
        "topk_ids": replace(fused_moe.IDS, indexes=("w13", "w2", "w13_scale", "w2_scale")),
    },
    arguments=arguments,
)
