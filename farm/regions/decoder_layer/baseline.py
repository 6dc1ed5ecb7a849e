from functools import cache as remembered

import torch
from torch import Tensor
from vllm import _custom_ops as ops
from vllm.model_executor.layers.utils import cuda_skinny_unquantized_gemm_impl as linear
from vllm.v1.attention.backends import fa_utils

# An engine makes these once for all its layers.
_starts = remembered(lambda count: torch.arange(count + 1, dtype=torch.int32, device="cuda"))
_one = remembered(lambda: torch.ones((), device="cuda"))


def run(
    x: Tensor, residual: Tensor, positions: Tensor, cache: Tensor, slots: Tensor, table: Tensor,
    lengths: Tensor, cos_sin: Tensor, norm1: Tensor, w_qkv: Tensor, w_o: Tensor, norm2: Tensor,
    w13: Tensor, w2: Tensor, eps: float,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    keys, values = cache.chunk(2, -1)
    _, page, kv_heads, size = keys.shape
    residual = x + residual  # The fused op would overwrite both inputs.
    ops.rms_norm(x := torch.empty_like(x), residual, norm1, eps)
    heads = linear(x, w_qkv).view(len(x), -1, size)
    q, k, v = heads.split([heads.shape[1] - 2 * kv_heads, kv_heads, kv_heads], 1)
    ops.rotary_embedding(positions, q, k, size, cos_sin, is_neox=True)
    ops.reshape_and_cache_flash(k, v, keys, values, slots, "auto", _one(), _one())
    attended = fa_utils.flash_attn_varlen_func(
        q, keys, values, max_seqlen_q=1, cu_seqlens_q=_starts(len(q)), causal=True,
        max_seqlen_k=table.shape[1] * page, seqused_k=lengths, softmax_scale=size**-0.5,
        block_table=table, fa_version=fa_utils.get_flash_attn_version(head_size=size),
    )  # fmt: skip
    ops.fused_add_rms_norm(x := linear(attended.flatten(1), w_o), residual, norm2, eps)
    torch.ops._C.silu_and_mul(activated := x.new_empty(len(x), w2.shape[1]), linear(x, w13))
    return linear(activated, w2), residual, cache
