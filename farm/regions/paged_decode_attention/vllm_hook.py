"""Attention on any back end, in steps in which every request has one query."""

from typing import Any

import torch
from torch import Tensor

from . import attention, calls


def _arguments(query: Tensor, cache: Tensor, step: Any) -> tuple[Tensor, ...]:
    count, kv_heads = min(len(step.seq_lens), step.num_actual_tokens), cache.shape[1]
    # The requests that pad a CUDA graph's batch have no tokens.
    table, lengths = step.block_table_tensor[:count], step.seq_lens[:count].clamp(1)
    query = query[:count].contiguous()
    if cache.transpose(1, 2).is_contiguous():
        return query, cache.transpose(1, 2), table.contiguous(), lengths
    # Each head has pages of its own, as FlashInfer needs. So each is shown as a sequence.
    heads = torch.arange(kv_heads, dtype=table.dtype, device=table.device)
    return (
        query.view(count * kv_heads, -1, query.shape[2]),
        cache.flatten(0, 1).unsqueeze(2),
        torch.add(heads[:, None], table[:, None], alpha=kv_heads).flatten(0, 1),
        lengths[:, None].expand(-1, kv_heads).flatten().contiguous(),
    )


def _attend(query: Tensor, cache: Tensor, step: Any, scale: float) -> Tensor | None:
    if step.max_query_len != 1:
        return None
    arguments = *_arguments(query, cache, step), scale
    return calls.run(*arguments) if calls.supports(*arguments) else None


def install() -> None:
    attention.replace_paged(_attend)
