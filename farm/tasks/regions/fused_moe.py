"""run(x: bf16[T, H], w13: bf16[E, 2I, H], w2: bf16[E, H, I], topk_weights, topk_ids) -> bf16[T, H]

topk_weights is float32[T, K] and topk_ids int32[T, K]. An expert may get no token, or every one.
H and I are multiples of 128, E is at most 384, and K at most 8. Inputs are contiguous.
"""

from typing import Any

import torch

from farm.schema.config import Architecture
from farm.tasks.inputs import draws
from farm.tasks.operation import Operation, Work


def reference(
    x: torch.Tensor,
    w13: torch.Tensor,
    w2: torch.Tensor,
    topk_weights: torch.Tensor,
    topk_ids: torch.Tensor,
) -> torch.Tensor:
    parts = x.new_zeros(*topk_ids.shape, x.shape[1])
    ids, order = topk_ids.flatten().sort()
    experts, counts = (found.tolist() for found in ids.unique_consecutive(return_counts=True))
    pairs = torch.stack(torch.unravel_index(order, topk_ids.shape)).split(counts, 1)
    for expert, (tokens, ranks) in zip(experts, pairs, strict=True):
        gate, up = (x[tokens] @ w13[expert].to(x.dtype).T).chunk(2, -1)
        parts[tokens, ranks] = (torch.nn.functional.silu(gate) * up) @ w2[expert].to(x.dtype).T
    return (parts * topk_weights[..., None]).to(x.dtype).sum(1)


def arguments(
    pattern: str, tokens: int, hidden: int, intermediate: int, experts: int, top_k: int
) -> list[Any]:
    return [
        draws.normal(tokens, hidden),
        draws.normal(experts, 2 * intermediate, hidden).mul_(hidden**-0.5),
        draws.normal(experts, hidden, intermediate).mul_(intermediate**-0.5),
        draws.routing_weights(tokens, top_k),
        draws.routing(pattern, tokens, experts, top_k),
    ]


def work(*tensors: torch.Tensor) -> Work:
    x, w13, w2, *_, topk_ids = tensors
    weights = w13[0].numel() + w2[0].numel()
    return Work(
        flops=2 * topk_ids.numel() * weights,
        read_bytes=x.nbytes + len(topk_ids.unique()) * weights * w13.itemsize,
    )


def served(model: Architecture) -> tuple[int, ...] | None:
    hidden = model.hidden_size
    intermediate = model.size("moe_intermediate_size") or model.intermediate_size
    experts = model.size("n_routed_experts", "num_experts", "num_local_experts")
    top_k = model.size("num_experts_per_tok")
    fits = (
        hidden % 128 == intermediate % 128 == 0 and 0 < top_k <= min(8, experts) and experts <= 384
    )
    return (hidden, intermediate, experts, top_k) if fits else None


REGION = Operation(
    reference=reference,
    arguments=arguments,
    work=work,
    place="fused_moe",
    served=served,
    varied=("x",),
    uncopied=("w13", "w2"),
    patterns=list(draws.ROUTINGS),
    timed={"cuda": (7168, 256, 384, 8), "cpu": (128, 128, 4, 2)},  # Kimi K2's, split by 8.
    checked={
        "cuda": [
            (3, 2048, 768, 128, 8), (7, 2048, 1408, 64, 6), (33, 4096, 1792, 8, 2),
            (129, 1024, 512, 32, 1), (1027, 2048, 768, 128, 8), (4099, 4096, 1792, 8, 2),
        ],
        "cpu": [
            (3, 384, 256, 5, 3), (2, 128, 128, 16, 8), (7, 256, 128, 3, 1), (33, 128, 128, 40, 1),
        ],
    },
)  # fmt: skip
