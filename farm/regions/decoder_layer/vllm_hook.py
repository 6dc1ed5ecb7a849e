"""Llama's layers, in steps in which every request has one token.

Such a step goes round the compiled model, which cannot tell it from any other, and a CUDA graph
holds all of it. So a step with a prompt runs just as it does without the plugin.
"""

import math
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from . import attention, calls, dense, models, paged, targets

_LLAMA = "vllm.model_executor.models.llama"
_CONTEXT = "vllm.forward_context:get_forward_context"
_ROTARY = "vllm.model_executor.layers.rotary_embedding.base:RotaryEmbedding.forward_native"


def _fits(layer: Any) -> bool:
    own, rotary = layer.self_attn, layer.self_attn.rotary_emb
    return (
        dense.mlp_fits(layer.mlp)
        and dense.is_plain(own.qkv_proj)
        and dense.is_plain(own.o_proj)
        and math.isclose(paged.scales.get(own.attn.layer_name, 0), own.head_dim**-0.5)
        and own.head_dim == rotary.rotary_dim in (64, 128, 256)
        and own.num_heads <= 16 * own.num_kv_heads
        and type(rotary).forward_native is targets.find(_ROTARY)
        and rotary.is_neox_style
        and rotary.cos_sin_cache.dtype == torch.bfloat16
    )


def _arguments(layer: Any, positions: Tensor) -> tuple[Any, ...] | None:
    """Those after x and residual, if the layer and the step are within the contract."""
    if type(layer) is not targets.find(f"{_LLAMA}:LlamaDecoderLayer"):
        return None
    own, mlp, name = layer.self_attn, layer.mlp, layer.self_attn.attn.layer_name
    step = paged.only_decodes(name) and _fits(layer) and paged.step_of(name, len(positions))
    if not step or len(step.lengths) != len(positions):
        return None
    cache = step.cache.transpose(1, 2)
    is_dense = cache.is_contiguous() or step.cache.is_contiguous()
    if not (is_dense and cache.shape[1] in (16, 32, 64) and cache.numel() < 2**31):
        return None
    norm1, norm2 = layer.input_layernorm, layer.post_attention_layernorm
    parts = norm1, own.qkv_proj, own.o_proj, norm2, mlp.gate_up_proj, mlp.down_proj
    return (
        positions, cache, step.slots, step.table, step.lengths, own.rotary_emb.cos_sin_cache,
        *(part.weight.data for part in parts), norm1.variance_epsilon,
    )  # fmt: skip


def _step_of(model: Any, positions: Tensor) -> list[Any]:
    """Each layer's arguments, or none. A compiled or piecewise graph may be reused for a prompt."""
    if torch.compiler.is_compiling() or model.aux_hidden_state_layers:
        return []
    if targets.find(_CONTEXT)().cudagraph_runtime_mode.name == "PIECEWISE":
        return []
    layers = list(takewhile(bool, (_arguments(layer, positions) for layer in model.layers)))
    return layers if len(layers) == len(model.layers) else []


def _forward(
    shipped: Any,
    self: Any,
    input_ids: Tensor | None,
    positions: Tensor,
    intermediate_tensors: Any = None,
    inputs_embeds: Tensor | None = None,
) -> Any:
    if layers := _step_of(model := self.model, positions):
        x = model.embed_input_ids(input_ids) if inputs_embeds is None else inputs_embeds
        if calls.supports(x, residual := torch.zeros_like(x), *layers[0]):
            for arguments in layers:
                x, residual, _ = calls.run(x.contiguous(), residual.contiguous(), *arguments)
            return _last_norm(model.norm, x.contiguous(), residual.contiguous())
    return shipped(self, input_ids, positions, intermediate_tensors, inputs_embeds)


def _last_norm(norm: Any, x: Tensor, residual: Tensor) -> Tensor:
    """Outside the compiled model, the layer itself would launch a kernel for each of its ops."""
    if not x.is_cuda:
        return norm(x, residual)[0]
    torch.ops._C.fused_add_rms_norm(x, residual, norm.weight.data, norm.variance_epsilon)
    return x


def install() -> None:
    models.prefer_vllms_own()
    paged.watch()
    attention.keep_prefills_out_of_decoding_graphs()
    targets.find(_ROTARY, "self positions query key")
    targets.find(f"{_LLAMA}:LlamaDecoderLayer.forward", "self positions hidden_states residual")
    parameters = "self input_ids positions intermediate_tensors inputs_embeds"
    targets.replace(f"{_LLAMA}:LlamaForCausalLM.forward", _forward, parameters)
