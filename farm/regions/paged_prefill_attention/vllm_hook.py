"""Attention on any back end, in steps in which some request has several queries."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import attention, calls


def _attend(query: Tensor, cache: Tensor, step: Any, scale: float) -> Tensor | None:
    # A CUDA graph for speculative decoding would be replayed for other numbers of tokens.
    if step.max_query_len == 1 or (query.is_cuda and torch.cuda.is_current_stream_capturing()):
        return None
    count, kv_heads = step.num_reqs, cache.shape[1]
    query, starts = query[: int(step.query_start_loc_cpu[count])], step.query_start_loc[: count + 1]
    table, lengths = step.block_table_tensor[:count], step.seq_lens[:count]
    if is_by_head := not cache.transpose(1, 2).is_contiguous():
        # Each head has pages of its own, as FlashInfer needs. So each is shown as a sequence.
        heads = torch.arange(kv_heads, dtype=table.dtype, device=table.device)[:, None]
        starts = functional.pad((starts[1:] + len(query) * heads).flatten(), (1, 0))
        query = query.unflatten(1, (kv_heads, -1)).transpose(0, 1).flatten(0, 1)
        table, lengths = (
            (table * kv_heads + heads[..., None]).flatten(0, 1),
            lengths.repeat(kv_heads),
        )
        cache = cache.flatten(0, 1).unsqueeze(1)
    tensors = query.contiguous(), cache.transpose(1, 2), table.contiguous(), starts, lengths
    if not calls.supports(*tensors, step.max_query_len, scale):
        return None
    out = calls.run(*tensors, step.max_query_len, scale)
    return out.unflatten(0, (kv_heads, -1)).transpose(0, 1).flatten(1, 2) if is_by_head else out


def install() -> None:
    attention.replace_paged(_attend)
