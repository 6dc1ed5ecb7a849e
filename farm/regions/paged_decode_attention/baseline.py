from functools import cache as remembered

import torch
from torch import Tensor
from vllm.v1.attention.backends.fa_utils import flash_attn_varlen_func, get_flash_attn_version

# An engine makes them once for all its layers.
_starts = remembered(lambda count: torch.arange(count + 1, dtype=torch.int32, device="cuda"))


def run(q: Tensor, cache: Tensor, table: Tensor, lengths: Tensor, scale: float) -> Tensor:
    keys, values = cache.chunk(2, -1)
    return flash_attn_varlen_func(
        q,
        keys,
        values,
        max_seqlen_q=1,
        cu_seqlens_q=_starts(len(q)),
        max_seqlen_k=table.shape[1] * cache.shape[1],
        seqused_k=lengths,
        softmax_scale=scale,
        causal=True,
        block_table=table,
        fa_version=get_flash_attn_version(head_size=q.shape[2]),
    )
