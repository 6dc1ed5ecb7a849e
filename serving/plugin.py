"""A `vllm.general_plugins` module that puts one kernel into its region, on a CPU or a GPU.

It is copied into a package beside the kernel, its reference and place.json, and needs only vLLM.
"""

import importlib
import json
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from vllm import envs

HERE = Path(__file__).parent
OP_NAME = f"{__name__}::region"  # Plugins for several regions may be installed together.


@cache
def _reference() -> Callable[..., Any]:
    return importlib.import_module(f"{__name__}.reference").run


@cache
def _kernel() -> Any:
    """Imported on first use: vLLM loads plugins in its front end too, which does the measuring."""
    sys.path.append(str(HERE / "kernel"))
    return importlib.import_module(f"{__name__}.kernel._candidate")


def _outputs(result: Any) -> list[torch.Tensor]:
    results = result if isinstance(result, tuple | list) else [result]
    return [tensor.contiguous() for tensor in results]


def _run(tensors: list[torch.Tensor], scalars: list[float]) -> list[torch.Tensor]:
    kernel = _kernel()
    supports = vars(kernel).get("supports", lambda *_: True)
    run = kernel.run if supports(*tensors, *scalars) else _reference()
    return _outputs(run(*tensors, *scalars))


def _shapes(tensors: list[torch.Tensor], scalars: list[float]) -> list[torch.Tensor]:
    return _outputs(_reference()(*tensors, *scalars))


def _use_own_cache() -> None:
    """vLLM's cache key knows no plugins, so it would load a model compiled without this one."""
    if __name__ not in (root := Path(envs.VLLM_CACHE_ROOT)).parts:
        os.environ["VLLM_CACHE_ROOT"] = str(root / __name__)


@cache
def register() -> None:
    _use_own_cache()
    place = json.loads((HERE / "place.json").read_text())
    # As a custom op, the kernel is opaque to torch.compile and is captured in CUDA graphs.
    # `torch.library.custom_op` would add more to each call than a small kernel takes.
    torch.library.define(OP_NAME, "(Tensor[] tensors, float[] scalars) -> Tensor[]")
    torch.library.impl(OP_NAME, "default", _run)
    torch.library.register_fake(OP_NAME, _shapes)
    region = getattr(torch.ops, __name__).region
    module, _, name = place["layer"].partition(":")
    layer = getattr(importlib.import_module(module), name)
    shipped_forward = layer.forward
    count, attributes = place["tensors"], tuple(place["attributes"])
    conditions = tuple(place["conditions"].items())

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]
        applies = all([getattr(self, key) == value for key, value in conditions])  # noqa: C419
        if not applies or len(given) != count or given[0].dtype != torch.bfloat16:
            return shipped_forward(self, *args, **kwargs)
        extra = [getattr(self, attribute) for attribute in attributes]
        tensors = [tensor.reshape(-1, tensor.shape[-1]).contiguous() for tensor in given]
        tensors += [value.data for value in extra if isinstance(value, torch.Tensor)]
        scalars = [value for value in extra if not isinstance(value, torch.Tensor)]
        flat = region(tensors, scalars)
        outputs = [output.view(*given[0].shape[:-1], output.shape[-1]) for output in flat]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    layer.forward = forward
