"""run(x, w13: fp8, w2: fp8, w13_scale, w2_scale, topk_weights, topk_ids) -> bf16[T, H]

As fused_moe, with weights in float8_e4m3fn and a float32 scale for each 128x128 block of them.
The rows of both products may be quantised in groups of 128, as the reference's are.
"""

from dataclasses import replace
from typing import Any

import torch

from farm.tasks.inputs import draws
from farm.tasks.regions import fused_moe


def reference(
    x: torch.Tensor,
    w13: torch.Tensor,
    w2: torch.Tensor,
    w13_scale: torch.Tensor,
    w2_scale: torch.Tensor,
    topk_weights: torch.Tensor,
    topk_ids: torch.Tensor,
) -> torch.Tensor:
    def product(rows: torch.Tensor, weight: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        groups = rows.to(scale.dtype).view(len(rows), -1, 128)
        if rows.dtype != torch.float64:
            step = groups.abs().amax(-1, keepdim=True).clamp(min=1e-10) / 448
            groups = (groups / step).clamp(-448, 448).to(torch.float8_e4m3fn).float() * step
        blocks = weight.to(scale.dtype).view(len(scale), 128, -1, 128) * scale[:, None, :, None]
        return (groups.flatten(1) @ blocks.view(weight.shape).T).to(rows.dtype)

    parts = x.new_zeros(*topk_ids.shape, x.shape[1])
    ids, order = topk_ids.flatten().sort()
    experts, counts = (found.tolist() for found in ids.unique_consecutive(return_counts=True))
    pairs = torch.stack(torch.unravel_index(order, topk_ids.shape)).split(counts, 1)
    for expert, (tokens, ranks) in zip(experts, pairs, strict=True):
        gate, up = product(x[tokens], w13[expert], w13_scale[expert]).chunk(2, -1)
        activated = torch.nn.functional.silu(gate) * up
        parts[tokens, ranks] = product(activated, w2[expert], w2_scale[expert])
    return (parts * topk_weights[..., None]).to(x.dtype).sum(1)


def arguments(
    pattern: str, tokens: int, hidden: int, intermediate: int, experts: int, top_k: int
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
    fused_moe.REGION, reference=reference, arguments=arguments, place="fused_moe_fp8_block"
)
