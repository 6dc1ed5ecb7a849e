"""Which of its kernel libraries vLLM has chosen for a model."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from vllm.model_executor.layers.attention import MLAAttention
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase


def back_ends_of(model: Any) -> dict[str, list[str]]:
    """vLLM's names for them, by the kind of layer."""
    found = defaultdict(set, model={type(model).__name__})
    for layer in model.modules():
        for kind, name in _back_ends(layer):
            found[kind].add(name)
    return {kind: sorted(names) for kind, names in sorted(found.items())}


def _back_ends(layer: Any) -> Iterator[tuple[str, str]]:
    if isinstance(layer, AttentionLayerBase):
        yield "attention", layer.get_attn_backend().get_name()
    if isinstance(layer, MLAAttention) and layer.prefill_backend:
        yield "mla_prefill", layer.prefill_backend.get_name()
    if isinstance(layer, RoutedExperts):
        method = layer.quant_method
        yield "experts", (getattr(method, "experts_cls", None) or type(method)).__name__
    if isinstance(layer, LinearBase):
        method = getattr(layer, "scheme", layer.quant_method)  # A scheme is compressed-tensors'.
        kernel = getattr(method, "fp8_linear", None) or getattr(method, "kernel", None)
        yield "linear", type(kernel or method).__name__
