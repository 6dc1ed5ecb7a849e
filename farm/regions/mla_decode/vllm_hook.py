"""Latent attention on any back end, in steps in which every request has one query."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import attention, calls, targets


def _forward_mqa(shipped: Any, self: Any, q: Any, cache: Tensor, step: Any, layer: Any) -> Any:
    parts = q if type(q) is tuple else q.split([512, 64], -1)
    if (
        step.max_query_len <= 1
        and parts[0].shape[:2] == (len(step.decode.seq_lens), self.num_heads)
        and parts[0].dtype == cache.dtype == torch.bfloat16
        and cache.shape[1] in (16, 32, 64)
        and cache.is_contiguous()
    ):
        # The requests that pad a CUDA graph's batch have no tokens.
        table, lengths = step.decode.block_table.contiguous(), step.decode.seq_lens.clamp(1)
        arguments = *(part.contiguous() for part in parts), cache, table, lengths, self.scale
        if calls.supports(*arguments):
            return calls.run(*arguments).contiguous(), None
    return shipped(q, cache, step, layer)


def _hook(layer: Any, given: dict[str, Any]) -> None:
    back_end = layer.impl
    if (
        (layer.kv_lora_rank, layer.qk_rope_head_dim) == (512, 64)
        and layer.num_heads <= 128
        and not (back_end.is_sparse or back_end.need_to_return_lse_for_decode)
        and given.get("sliding_window") is None
        and all(value is None for value in given.get("extra_impl_args", {}).values())
    ):
        back_end.forward_mqa = partial(_forward_mqa, back_end.forward_mqa, back_end)


def install() -> None:
    targets.find(
        "vllm.v1.attention.backend:MLAAttentionImpl.forward_mqa",
        "self q kv_c_and_k_pe_cache attn_metadata layer",
    )
    attention.after_init("MLAAttention", _hook)
    attention.keep_prefills_out_of_decoding_graphs()
