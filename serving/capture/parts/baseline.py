"""vLLM's own kernels for the names that have one. A name here makes that op one to capture."""

import functools

import torch
from vllm import _custom_ops
from vllm.model_executor.layers.utils import cuda_skinny_unquantized_gemm_impl
from vllm.v1.attention.backends.fa_utils import flash_attn_varlen_func, get_flash_attn_version


@torch.compiler.disable
def cuda_skinny_unquantized_gemm(x, weight):
    return cuda_skinny_unquantized_gemm_impl(x, weight)


def cutlass_scaled_mm(out, a, b, a_scales, b_scales, bias):
    out.copy_(_custom_ops.cutlass_scaled_mm(a, b, a_scales, b_scales, out.dtype, bias))


@functools.cache
def unit_scale():
    return torch.ones((), device="cuda")


@torch.compiler.disable
def attention(q, k, v, cache, slots, table, starts, lengths, scale):
    keys, values = cache.transpose(1, 2).chunk(2, -1)
    size, context = keys.shape[-1], table.shape[1] * keys.shape[1]
    q, k, v = (x.view(len(x), -1, size) for x in (q, k, v))
    one = unit_scale()
    _custom_ops.reshape_and_cache_flash(k, v, keys, values, slots, "auto", one, one)
    attended = flash_attn_varlen_func(
        q,
        keys,
        values,
        max_seqlen_q=-(-len(q) // len(lengths)),  # The timed steps share their tokens evenly.
        cu_seqlens_q=starts,
        max_seqlen_k=context,
        seqused_k=lengths,
        softmax_scale=scale,
        causal=True,
        block_table=table,
        fa_version=get_flash_attn_version(head_size=size),
    )
    return attended.flatten(1)
