"""Attention on any back end, in steps in which every request has one query."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import attention, calls, targets

_GROUP = "vllm.v1.worker.utils:AttentionGroup"
# By layer: its back end's own account of the step, and the common one that it was made from.
_steps: dict[str, tuple[Any, Any]] = {}


def _build(shipped: Any, group: Any, common: Any, ubatch_idx: int = 0, **rest: Any) -> Any:
    own = shipped(group, common, ubatch_idx, **rest)
    if common.max_query_len == 1 and common.causal is True and common.rswa_prefix_lens is None:
        step = own, group._with_kernel_block_table(common, ubatch_idx)
        _steps.update(dict.fromkeys(group.layer_names, step))
    return own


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
    own, common = _steps.get(layer.layer_name, (None, None))
    if (
        step is own is not None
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
        layer.attn_type == "decoder"
        and layer.sliding_window is given.get("alibi_slopes") is None
        and not given.get("logits_soft_cap")
        and all(value is None for value in given.get("extra_impl_args", {}).values())
        and layer.head_size == layer.head_size_v in (64, 128, 256)
        and layer.num_heads <= 16 * layer.num_kv_heads
        and layer.impl.dcp_world_size <= 1
        and not layer.attn_backend.forward_includes_kv_cache_update
    ):
        layer.impl.forward = partial(_forward, layer.impl.forward, float(given["scale"]))


def install() -> None:
    targets.find(
        "vllm.v1.attention.backend:AttentionImpl.forward",
        "self layer query key value kv_cache attn_metadata output output_scale output_block_scale",
    )
    common = "self common_attn_metadata ubatch_idx"
    targets.find(f"{_GROUP}._with_kernel_block_table", common)
    targets.replace(f"{_GROUP}.build_metadata", _build, f"{common} common_prefix_len kwargs")
    targets.replace(f"{_GROUP}.build_metadata_for_cudagraph_capture", _build, common)
    attention.after_init("Attention", _hook)
    attention.keep_prefills_out_of_decoding_graphs()
