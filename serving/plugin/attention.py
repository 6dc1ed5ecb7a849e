"""What the hooks of attention share. They stand above vLLM's choice of back end."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import targets

# Given the queries, the cache, the step's `CommonAttentionMetadata` and the scale. None declines.
# The cache is [pages, KV heads, page, key and value], and is stored by token or by head.
Attend = Callable[[Tensor, Tensor, Any, float], Tensor | None]
_LAYERS = "vllm.model_executor.layers.attention"
_GROUP = "vllm.v1.worker.utils:AttentionGroup"
# By layer: its back end's own account of the step, and the common one that it was made from.
_steps: dict[str, tuple[Any, Any]] = {}


def after_init(layer: str, hook: Callable[[Any, dict[str, Any]], None]) -> None:
    """Shows the hook each new layer of exactly that class, and what it was made with."""
    kind = targets.find(f"{_LAYERS}:{layer}")

    def init(shipped: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        shipped(self, *args, **kwargs)
        if type(self) is kind:
            hook(self, inspect.signature(shipped).bind(self, *args, **kwargs).arguments)

    targets.replace(f"{_LAYERS}:{layer}.__init__", init)


def is_plain(layer: Any, given: dict[str, Any]) -> bool:
    """Whether an `Attention` that was made with these is causal attention and nothing more."""
    return (
        layer.attn_type == "decoder"
        and layer.sliding_window is given.get("alibi_slopes") is None
        and not given.get("logits_soft_cap")
        and all(value is None for value in given.get("extra_impl_args", {}).values())
        and layer.head_size == layer.head_size_v
        and layer.impl.dcp_world_size <= 1
    )


def remember_steps() -> None:
    """For `step_of`."""

    def build(shipped: Any, group: Any, common: Any, ubatch_idx: int = 0, **rest: Any) -> Any:
        own = shipped(group, common, ubatch_idx, **rest)
        if common.causal is True and common.rswa_prefix_lens is None:
            step = own, group._with_kernel_block_table(common, ubatch_idx)
            _steps.update(dict.fromkeys(group.layer_names, step))
        return own

    common = "self common_attn_metadata ubatch_idx"
    targets.find(f"{_GROUP}._with_kernel_block_table", common)
    targets.replace(f"{_GROUP}.build_metadata", build, f"{common} common_prefix_len kwargs")
    targets.replace(f"{_GROUP}.build_metadata_for_cudagraph_capture", build, common)


def step_of(layer: Any, own: Any) -> Any:
    """The `CommonAttentionMetadata` behind a back end's own. None unless the step is causal."""
    built, common = _steps.get(layer.layer_name, (None, None))
    return common if built is own else None


def keep_prefills_out_of_decoding_graphs() -> None:
    """Or a CUDA graph that was captured with one query a request might be replayed for a prompt."""
    most = targets.find("vllm.v1.attention.backend:AttentionCGSupport.UNIFORM_BATCH")

    def support(shipped: Any, *args: Any, **kwargs: Any) -> Any:
        return shipped(*args, **kwargs).narrow(most, __package__)

    targets.replace("vllm.v1.worker.gpu.attn_utils:get_attn_cg_support", support)


def _forward(
    attend: Attend,
    shipped: Any,
    scale: float,
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cache: Tensor,
    step: Any,
    output: Tensor,
    **quantising: Tensor | None,
) -> Tensor:
    if (
        (common := step_of(layer, step))
        and all(given is None for given in quantising.values())
        and query.dtype == cache.dtype == output.dtype == torch.bfloat16
        and cache.shape[1::2] == (layer.num_kv_heads, 2 * layer.head_size)
        and cache.shape[2] in (16, 32, 64)
        and (cache.is_contiguous() or cache.transpose(1, 2).is_contiguous())
        and (attended := attend(query, cache, common, scale)) is not None
    ):
        attended = attended.reshape(-1, *output.shape[1:])
        output[: len(attended)] = attended
        return output
    return shipped(layer, query, key, value, cache, step, output=output, **quantising)


def _hook(attend: Attend, layer: Any, given: dict[str, Any]) -> None:
    if (
        is_plain(layer, given)
        and layer.head_size in (64, 128, 256)
        and layer.num_heads <= 16 * layer.num_kv_heads
        and not layer.attn_backend.forward_includes_kv_cache_update
    ):
        layer.impl.forward = partial(_forward, attend, layer.impl.forward, float(given["scale"]))


def replace_paged(attend: Attend) -> None:
    """Offers it each step of the layers that are within the paged regions' contract."""
    targets.find(
        "vllm.v1.attention.backend:AttentionImpl.forward",
        "self layer query key value kv_cache attn_metadata output output_scale output_block_scale",
    )
    remember_steps()
    after_init("Attention", partial(_hook, attend))
    keep_prefills_out_of_decoding_graphs()
