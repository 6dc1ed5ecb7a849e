"""The sorting of tokens before vLLM's Triton experts, which they skip for 12 tokens or fewer."""

from typing import Any

import torch
from torch import Tensor

from . import calls, moe, targets

_PARAMETERS = (
    "topk_ids block_size num_experts expert_map pad_sorted_ids ignore_invalid_experts "
    "return_scatter_idx"
)


def _suits(config: Any) -> bool:
    return (config.num_experts, config.experts_per_token, config.ep_size) == (384, 8, 1)


def _align(
    shipped: Any,
    topk_ids: Tensor,
    block_size: int,
    num_experts: int,
    expert_map: Any = None,
    **flags: bool,
) -> Any:
    if (
        (num_experts, topk_ids.shape[1], topk_ids.dtype) == (384, 8, torch.int32)
        and block_size in (16, 32, 64, 128)
        and expert_map is None  # Without which `ignore_invalid_experts` means nothing.
        and not (flags.get("pad_sorted_ids") or flags.get("return_scatter_idx"))
        and calls.supports(topk_ids, block_size)
    ):
        return calls.run(topk_ids.contiguous(), block_size)
    return shipped(topk_ids, block_size, num_experts, expert_map, **flags)


def install() -> None:
    for weights in ("bf16", "fp8_block"):
        moe.prefer_triton(weights, _suits)
    targets.replace(f"{moe.PACKAGE}.fused_moe:moe_align_block_size", _align, _PARAMETERS)
