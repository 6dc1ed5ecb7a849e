"""run(x: bf16[T, H], w13: bf16[E, 2I, H], w2: bf16[E, H, I], topk_weights, topk_ids) -> bf16[T, H]

topk_weights is float32[T, K] and topk_ids int32[T, K]. An expert may get no token, or every one.
A token may pick an expert twice. The last rows may be padding: all their ids are -1, and their
output is ignored.
H and I are multiples of 128, E is at most 384, and K at most 8. Inputs are contiguous.
"""

from typing import Any

import torch

from farm.regions.fused_moe.reference import reference
from farm.schema.config import Architecture
from farm.tasks.info import OWN
from farm.tasks.inputs import draws
from farm.tasks.operands import Operand
from farm.tasks.region import TOKENS, Region, Work, multiples_of
from farm.tasks.sizes import usual


def arguments(
    tokens: int, hidden: int, intermediate: int, experts: int, top_k: int, pattern: str = OWN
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


def served(model: Architecture) -> tuple[int, ...]:
    intermediate = model.size("moe_intermediate_size") or model.intermediate_size
    experts = model.size("n_routed_experts", "num_experts", "num_local_experts")
    return model.hidden_size, intermediate, experts, model.size("num_experts_per_tok")


IDS = Operand(
    "int32",
    "tokens, top_k",
    values=(-1, "experts - 1"),
    padding=-1,
    indexes=("w13", "w2"),
    most_rows=384,
)
REGION = Region(
    reference=reference,
    axes={
        "tokens": TOKENS,
        "hidden": multiples_of(128),
        "intermediate": multiples_of(128),
        "experts": range(1, 385),
        "top_k": range(1, 9),
    },
    constraint=lambda experts, top_k, **_: top_k <= experts,
    inputs={
        "x": Operand("bfloat16", "tokens, hidden"),
        "w13": Operand("bfloat16", "experts, 2 * intermediate, hidden", kept=True, uncopied=True),
        "w2": Operand("bfloat16", "experts, hidden, intermediate", kept=True, uncopied=True),
        "topk_weights": Operand("float32", "tokens, top_k", kept=True),
        "topk_ids": IDS,
    },
    outputs=[Operand("bfloat16", "tokens, hidden")],
    arguments=arguments,
    work=work,
    served=served,
    usual={"hidden": usual.WIDTHS, "intermediate": usual.EXPERT_WIDTHS, "experts": usual.EXPERTS},
    patterns=[*draws.ROUTINGS, draws.REPEATED],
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
