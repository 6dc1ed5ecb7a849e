"""What the hooks of the MLP block and of the decoder layer share."""

from typing import Any

import torch
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod


def is_plain(linear: Any) -> bool:
    """A product with a whole bfloat16 matrix and nothing more. LoRA's layers are no LinearBase."""
    return (
        isinstance(linear, LinearBase)
        and type(linear.quant_method) is UnquantizedLinearMethod
        and linear.bias is None
        and linear.tp_size == 1
        and linear.weight.dtype == torch.bfloat16
        and linear.weight.is_contiguous()
    )


def mlp_fits(mlp: Any) -> bool:
    if not (is_plain(mlp.gate_up_proj) and is_plain(mlp.down_proj)):
        return False
    hidden, intermediate = mlp.down_proj.weight.shape
    return hidden % 64 == intermediate % 64 == 0 and hidden <= 16384 and intermediate <= 32768
