"""What the hooks of attention share. They stand above vLLM's choice of back end."""

import inspect
from collections.abc import Callable
from typing import Any

from . import targets

_LAYERS = "vllm.model_executor.layers.attention"


def after_init(layer: str, hook: Callable[[Any, dict[str, Any]], None]) -> None:
    """Shows the hook each new layer of exactly that class, and what it was made with."""
    kind = targets.find(f"{_LAYERS}:{layer}")

    def init(shipped: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        shipped(self, *args, **kwargs)
        if type(self) is kind:
            hook(self, inspect.signature(shipped).bind(self, *args, **kwargs).arguments)

    targets.replace(f"{_LAYERS}:{layer}.__init__", init)


def keep_prefills_out_of_decoding_graphs() -> None:
    """Or a CUDA graph that was captured with one query a request might be replayed for a prompt."""
    most = targets.find("vllm.v1.attention.backend:AttentionCGSupport.UNIFORM_BATCH")

    def support(shipped: Any, *args: Any, **kwargs: Any) -> Any:
        return shipped(*args, **kwargs).narrow(most, __package__)

    targets.replace("vllm.v1.worker.gpu.attn_utils:get_attn_cg_support", support)
