"""The sorting of tokens before vLLM's Triton experts, which they skip for 12 tokens or fewer."""

import importlib
from typing import Any

import torch
from torch import Tensor

from . import calls


def install() -> None:
    caller: Any = importlib.import_module("vllm.model_executor.layers.fused_moe.fused_moe")
    shipped = caller.moe_align_block_size

    def align(
        topk_ids: Tensor, block_size: int, experts: int, expert_map: Any = None, **flags: bool
    ) -> Any:
        if (
            (experts, topk_ids.shape[1], topk_ids.dtype) == (384, 8, torch.int32)
            and block_size in (16, 32, 64, 128)
            and expert_map is None
            and not any(flags.values())
            and calls.supports(topk_ids, block_size)
        ):
            return calls.run(topk_ids.contiguous(), block_size)
        return shipped(topk_ids, block_size, experts, expert_map, **flags)

    caller.moe_align_block_size = align
