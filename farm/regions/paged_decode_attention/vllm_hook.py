"""FlashAttention's steps in which every request has one query. It keeps those with a prefill."""

from typing import Any

import torch
from torch import Tensor
from vllm.v1.attention.backend import AttentionCGSupport, AttentionType
from vllm.v1.attention.backends.flash_attn import FlashAttentionImpl, FlashAttentionMetadataBuilder

from . import calls


def _is_plain_decode(attention: Any, cache: Tensor, step: Any) -> bool:
    return (
        step is not None
        and step.max_query_len == 1
        and not step.use_cascade
        and step.sliding_window in (None, (-1, -1))
        and step.rswa_prefix_lens is None
        and attention.attn_type == AttentionType.DECODER
        and attention.sliding_window == (-1, -1)
        and attention.alibi_slopes is attention.sinks is None
        and not attention.logits_soft_cap
        and attention.dcp_world_size <= 1
        and attention.head_size in (64, 128, 256)
        and attention.num_queries_per_kv <= 16
        and cache.dtype == torch.bfloat16
        and cache.shape[2] in (16, 32, 64)
        and cache.transpose(1, 2).is_contiguous()
    )


def install() -> None:
    shipped = FlashAttentionImpl.forward

    def forward(
        self: Any,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        cache: Tensor,
        step: Any,
        output: Tensor,
        **scales: Tensor | None,
    ) -> Tensor:
        if _is_plain_decode(self, cache, step) and all(s is None for s in scales.values()):
            count = min(len(step.seq_lens), step.num_actual_tokens)
            # The requests that pad a CUDA graph's batch have no tokens.
            table, lengths = step.block_table[:count].contiguous(), step.seq_lens[:count].clamp(1)
            arguments = query[:count].contiguous(), cache.transpose(1, 2), table, lengths
            if calls.supports(*arguments, self.scale):
                output[:count] = calls.run(*arguments, self.scale)
                return output
        return shipped(self, layer, query, key, value, cache, step, output, **scales)

    FlashAttentionImpl.forward = forward
    # Or a graph that was captured with one query a request might be replayed for a prefill.
    FlashAttentionMetadataBuilder._cudagraph_support = AttentionCGSupport.UNIFORM_BATCH
