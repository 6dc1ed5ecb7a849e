"""A `farm.Place`: the `forward` of one of vLLM's small layers."""

import inspect
import sys
from typing import Any

import torch

from . import calls, models, targets


def _outputs(result: Any) -> list[torch.Tensor]:
    results = result if isinstance(result, tuple | list) else [result]
    return [tensor.contiguous() for tensor in results]


def _run(tensors: list[torch.Tensor], scalars: list[float]) -> list[torch.Tensor]:
    run = calls.run if calls.supports(*tensors, *scalars) else calls.reference
    return _outputs(run(*tensors, *scalars))


def _shapes(tensors: list[torch.Tensor], scalars: list[float]) -> list[torch.Tensor]:
    return _outputs(calls.reference(*tensors, *scalars))


def install(
    layer: str,
    tensors: int,
    attributes: list[str],
    conditions: dict[str, Any],
    own_models: bool,
    interface: dict[str, str],
) -> None:
    """`interface` is the layer's in the vLLM that the plugin was written beside."""
    targets.find(layer)
    source = inspect.getsource(sys.modules[layer.partition(":")[0]])
    if interface and (now := targets.interface_of(layer, source)) != interface:
        raise targets.TargetChanged(layer, f"its methods took {interface}, and now take {now}")
    if own_models:
        models.prefer_vllms_own()
    region = calls.custom_op("(Tensor[] tensors, float[] scalars) -> Tensor[]", _run, _shapes)
    names, needed = tuple(attributes), tuple(conditions.items())

    def forward(shipped: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        given = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]
        applies = all([getattr(self, key) == value for key, value in needed])  # noqa: C419
        if not applies or len(given) != tensors or given[0].dtype != torch.bfloat16:
            return shipped(self, *args, **kwargs)
        extra = [getattr(self, attribute) for attribute in names]
        rows = [tensor.reshape(-1, tensor.shape[-1]).contiguous() for tensor in given]
        rows += [value.data for value in extra if isinstance(value, torch.Tensor)]
        flat = region(rows, [value for value in extra if not isinstance(value, torch.Tensor)])
        outputs = [output.view(*given[0].shape[:-1], output.shape[-1]) for output in flat]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    targets.replace(f"{layer}.forward", forward)
