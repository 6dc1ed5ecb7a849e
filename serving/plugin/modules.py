"""What the hooks of whole modules share. They replace the `forward` of one instance at a time."""

from collections.abc import Callable
from types import MethodType
from typing import Any

import torch

from . import targets

_LOAD = "vllm.model_executor.model_loader.base_loader:BaseModelLoader.load_model"


def after_load(hook: Callable[[str, Any], None]) -> None:
    """Shows the hook each module of a bfloat16 model and its path, once the weights are in."""

    def load_model(shipped: Any, *args: Any, **kwargs: Any) -> Any:
        model = shipped(*args, **kwargs)
        if any(weight.dtype == torch.bfloat16 for weight in model.parameters()):
            for path, module in model.named_modules():
                hook(path, module)
        return model

    targets.replace(_LOAD, load_model, "self vllm_config model_config prefix")


def replace_forward(module: Any, forward: Callable[..., Any]) -> None:
    """`forward` gets the module's own, bound, then the module, and then the call's arguments."""
    shipped = module.forward

    def hooked(self: Any, *args: Any, **kwargs: Any) -> Any:
        return forward(shipped, self, *args, **kwargs)

    module.forward = MethodType(hooked, module)
