"""Attention on any back end, in steps in which every request has one query."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import attention, calls, targets


def _arguments(query: Tensor, cache: Tensor, step: Any) -> tuple[Tensor, ...] | None:
    """`cache` is [pages, KV heads, page, key and value], in whichever order it is stored."""
    count, kv_heads = min(len(step.seq_lens), step.num_actual_tokens), cache.shape[1]
    # The requests that pad a CUDA graph's batch have no tokens.
    table, lengths = step.block_table_tensor[:count], step.seq_lens[:count].clamp(1)
    query = query[:count].contiguous()
    if cache.transpose(1, 2).is_contiguous():
        return query, cache.transpose(1, 2), table.contiguous(), lengths
    if not cache.is_contiguous():
        return None
    # Each head has pages of its own, as FlashInfer needs. So each is shown as a sequence.
    heads = torch.arange(kv_heads, dtype=table.dtype, device=table.device)
    return (
        query.view(count * kv_heads, -1, query.shape[2]),
        cache.flatten(0, 1).unsqueeze(2),
        torch.add(heads[:, None], table[:, None], alpha=kv_heads).flatten(0, 1),
        lengths[:, None].expand(-1, kv_heads).flatten().contiguous(),
    )


def _forward(
    shipped: Any,
    scale: float,
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cache: Tensor,
    step: Any,
    output: Tensor,
    **quantising: Tensor | None,
) -> Tensor:
    if (
        (common := attention.step_of(layer, step))
        and common.max_query_len == 1
        and all(given is None for given in quantising.values())
        and query.dtype == cache.dtype == output.dtype == torch.bfloat16
        and cache.shape[1::2] == (layer.num_kv_heads, 2 * layer.head_size)
        and cache.shape[2] in (16, 32, 64)
        and (arguments := _arguments(query, cache, common))
        and calls.supports(*arguments, scale)
    ):
        attended = calls.run(*arguments, scale).reshape(-1, *output.shape[1:])
        output[: len(attended)] = attended
        return output
    return shipped(layer, query, key, value, cache, step, output=output, **quantising)


def _hook(layer: Any, given: dict[str, Any]) -> None:
    if (
        attention.is_plain(layer, given)
        and layer.head_size in (64, 128, 256)
        and layer.num_heads <= 16 * layer.num_kv_heads
        and not layer.attn_backend.forward_includes_kv_cache_update
    ):
        layer.impl.forward = partial(_forward, layer.impl.forward, float(given["scale"]))


def install() -> None:
    targets.find(
        "vllm.v1.attention.backend:AttentionImpl.forward",
        "self layer query key value kv_cache attn_metadata output output_scale output_block_scale",
    )
    attention.remember_steps()
    attention.after_init("Attention", _hook)
    attention.keep_prefills_out_of_decoding_graphs()
