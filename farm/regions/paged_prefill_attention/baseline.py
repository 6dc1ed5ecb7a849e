from torch import Tensor
from vllm.v1.attention.backends.fa_utils import flash_attn_varlen_func, get_flash_attn_version


def run(
    q: Tensor,
    cache: Tensor,
    table: Tensor,
    starts: Tensor,
    lengths: Tensor,
    chunk: int,
    scale: float,
) -> Tensor:
    return flash_attn_varlen_func(
        q,
        *cache.chunk(2, -1),
        max_seqlen_q=min(chunk, len(q)),
        cu_seqlens_q=starts,
        max_seqlen_k=table.shape[1] * cache.shape[1],
        seqused_k=lengths,
        softmax_scale=scale,
        causal=True,
        block_table=table,
        fa_version=get_flash_attn_version(head_size=q.shape[2]),
    )
