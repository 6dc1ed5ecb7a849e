"""The worker and the attention of the CPU platform."""

from typing import Any

import torch
from torch.nn import functional
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend, CPUAttentionBackendImpl
from vllm.v1.worker.cpu_worker import CPUWorker

from farm.patching.vllm import (
    CPU_ATTENTION_ISA,
    CPU_ATTENTION_METADATA,
    CPU_GEMM,
    CPU_IDLE_OPS,
    CPU_MEMORY_OP,
    CPU_STEP_OPS,
)
from serving.cpu import step_ops


class TorchCpuWorker(CPUWorker):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        torch.compiler.set_stance("force_eager")  # Its sampler would compile C++.
        CPU_MEMORY_OP.replace(lambda nodes: None)
        for op in CPU_IDLE_OPS:
            op.replace(None)
        CPU_ATTENTION_METADATA.replace(lambda **_: None)
        CPU_ATTENTION_ISA.replace(lambda *_: "torch")  # It refuses small heads.
        for op in CPU_STEP_OPS:
            op.replace(getattr(step_ops, op.path.removesuffix("_cpu")))
        CPU_GEMM.replace(_multiply_in_float32)
        super().__init__(*args, **kwargs)


def _multiply_in_float32(layer: Any, remove_weight: bool) -> None:
    """Most CPUs have no fast bfloat16 product."""
    weight = layer.weight.float()
    layer.cpu_linear = lambda x, _, bias: functional.linear(
        x.float(), weight, None if bias is None else bias.float()
    ).to(x.dtype)


class TorchAttention(CPUAttentionBackendImpl):
    """Causal attention over a cache of [blocks, KV heads, block size, key and value]."""

    def do_kv_cache_update(
        self,
        layer: Any,
        key: torch.Tensor,
        value: torch.Tensor,
        cache: torch.Tensor,
        slots: torch.Tensor,
    ) -> None:
        if cache.numel():
            block_size = cache.shape[2]
            cache[slots // block_size, :, slots % block_size] = torch.cat([key, value], -1)[
                : len(slots)
            ]

    def forward(
        self,
        layer: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: Any,
        output: torch.Tensor,
        **_: Any,
    ) -> torch.Tensor:
        if attn_metadata is None:
            return output.zero_()
        starts, block_size = attn_metadata.query_start_loc, kv_cache.shape[2]
        requests = step_ops.requests_of_tokens(starts)
        tokens = len(requests)
        positions = torch.arange(tokens) - starts[requests + 1] + attn_metadata.seq_lens[requests]
        past = torch.arange(attn_metadata.max_seq_len)
        blocks = attn_metadata.block_table[requests][:, past // block_size]
        keys, values = kv_cache[blocks, :, past % block_size].transpose(1, 2).float().chunk(2, -1)
        attended = functional.scaled_dot_product_attention(
            query[:tokens, :, None].float(),
            keys,
            values,
            attn_mask=(past <= positions[:, None])[:, None, None],
            scale=self.scale,
            enable_gqa=True,
        )
        output[:tokens] = attended.view_as(output[:tokens])
        return output


class TorchAttentionBackend(CPUAttentionBackend):
    @staticmethod
    def get_impl_cls() -> type[TorchAttention]:
        return TorchAttention
