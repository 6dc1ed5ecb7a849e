"""FlashAttention 3's latent attention, in steps in which every request has one query."""

from typing import Any

import torch
from torch import Tensor
from vllm.v1.attention.backends.mla.flashattn_mla import FlashAttnMLAImpl

from . import calls


def install() -> None:
    shipped = FlashAttnMLAImpl.forward_mqa

    def forward_mqa(self: Any, q: Any, cache: Tensor, step: Any, layer: Any) -> Any:
        if (
            type(q) is tuple
            and step.decode.max_query_len <= 1
            and not self.need_to_return_lse_for_decode
            and (self.kv_lora_rank, self.qk_rope_head_dim) == (512, 64)
            and self.num_heads <= 128
            and cache.dtype == torch.bfloat16
            and cache.shape[1] in (16, 32, 64)
            and cache.is_contiguous()
            and len(q[0]) == len(step.decode.seq_lens)
        ):
            # The requests that pad a CUDA graph's batch have no tokens.
            table, lengths = step.decode.block_table.contiguous(), step.decode.seq_lens.clamp(1)
            arguments = *(part.contiguous() for part in q), cache, table, lengths, self.scale
            if calls.supports(*arguments):
                return calls.run(*arguments).contiguous(), None
        return shipped(self, q, cache, step, layer)

    FlashAttnMLAImpl.forward_mqa = forward_mqa
