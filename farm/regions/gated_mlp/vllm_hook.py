"""The MLP of Llama, Mistral and Qwen 3, where its weights are bfloat16 and on one GPU."""

from typing import Any

import torch
from torch import Tensor

from . import calls, dense, models, targets

_CLASSES = ("llama:LlamaMLP", "mistral:MistralMLP", "qwen3:Qwen3MLP")


def _run(*arguments: Tensor) -> Tensor:
    return (calls.run if calls.supports(*arguments) else calls.reference)(*arguments).contiguous()


def install() -> None:
    models.prefer_vllms_own()
    schema = "(Tensor x, Tensor w13, Tensor w2) -> Tensor"
    region = calls.custom_op(schema, _run, lambda x, *_: torch.empty_like(x))

    def forward(shipped: Any, self: Any, x: Tensor) -> Tensor:
        if not (dense.mlp_fits(self) and x.dtype == torch.bfloat16 and x.dim() == 2):
            return shipped(self, x)
        return region(x.contiguous(), self.gate_up_proj.weight.data, self.down_proj.weight.data)

    for name in _CLASSES:
        targets.replace(f"vllm.model_executor.models.{name}.forward", forward, "self x")
