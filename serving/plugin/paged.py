"""For a region that holds an attention layer, and writes to that layer's paged cache itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from . import attention, calls, targets

_CONTEXT = "vllm.model_executor.layers.attention.attention:get_attention_context"
scales: dict[str, float] = {}  # Of the scores, by the name of each layer that a region may hold.


class Step(NamedTuple):
    cache: Tensor  # [pages, KV heads, page, key and value], in whichever order it is stored.
    slots: Tensor  # Each token's place in the cache, or -1 if the token pads the batch.
    table: Tensor  # Each request's pages.
    starts: Tensor  # Each request's first token, and the end of the last one's.
    lengths: Tensor  # With this step's tokens.


def watch() -> None:
    """Before the model is built."""

    def note(layer: Any, given: dict[str, Any]) -> None:
        if (
            attention.is_plain(layer, given)
            and layer.kv_sharing_target_layer_name is None
            and layer.kv_cache_torch_dtype == torch.bfloat16
        ):
            scales[layer.layer_name] = float(given["scale"])

    targets.find(_CONTEXT, "layer_name")
    attention.after_init("Attention", note)
    attention.remember_steps()


def layer_in(module: Any) -> str | None:
    names = (getattr(part, "layer_name", None) for part in module.modules())
    return next((name for name in names if name in scales), None)


def step_of(name: str, tokens: int) -> Step | None:
    """None in the trial steps with which an engine starts."""
    own, layer, cache, slots = targets.find(_CONTEXT)(name)
    if own is None:
        return None
    common = attention.step_of(layer, own)
    if not common or cache.shape[1::2] != (layer.num_kv_heads, 2 * layer.head_size):
        raise targets.TargetChanged(name, "its step is not causal attention over a paged cache")
    if len(slots) < tokens:
        slots = functional.pad(slots, (0, tokens - len(slots)), value=-1)
    requests = common.num_reqs
    table, lengths = common.block_table_tensor[:requests].contiguous(), common.seq_lens[:requests]
    starts = common.query_start_loc[: requests + 1]
    return Step(cache, slots[:tokens], table, starts, lengths)


def only_decodes(name: str) -> bool:
    """Whether each request has one token in this step."""
    own, layer, *_ = targets.find(_CONTEXT)(name)
    common = attention.step_of(layer, own)
    return bool(common) and common.max_query_len == 1


def custom_op(call: Callable[[list[Tensor], list[Tensor], str], None]) -> Any:
    """`call` gets tensors, the outputs to fill, and a layer's name.

    As with vLLM's own attention, the op stays out of the CUDA graphs that serve any kind of step.
    """
    from vllm.compilation.breakable_cudagraph import eager_break_during_capture

    splitting = targets.find("vllm.config:CompilationConfig._attention_ops")
    splitting.append(f"{__package__}::region")
    schema = "(Tensor[] tensors, Tensor(a!)[] outputs, str layer) -> ()"
    return calls.custom_op(schema, eager_break_during_capture(call), lambda *_: None)
