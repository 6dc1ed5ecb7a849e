from functools import cache as remembered

import torch
from torch import Tensor
from vllm.vllm_flash_attn import flash_attn_varlen_func

# An engine makes them once for all its layers.
_starts = remembered(lambda count: torch.arange(count + 1, dtype=torch.int32, device="cuda"))


def run(
    q_latent: Tensor, q_rope: Tensor, cache: Tensor, table: Tensor, lengths: Tensor, scale: float
) -> Tensor:
    latent, rope = cache.unsqueeze(2).split([512, 64], -1)
    return flash_attn_varlen_func(
        q_rope,
        rope,
        latent,
        q_v=q_latent,
        max_seqlen_q=1,
        cu_seqlens_q=_starts(len(lengths)),
        max_seqlen_k=table.shape[1] * cache.shape[1],
        seqused_k=lengths,
        softmax_scale=scale,
        causal=True,
        block_table=table,
        fa_version=3,
    )
