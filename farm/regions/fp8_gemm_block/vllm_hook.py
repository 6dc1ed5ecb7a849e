"""The product in a block-scaled FP8 linear layer, whichever library vLLM has chosen for it."""

from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.kernels.linear.scaled_mm.BlockScaledMMLinearKernel import (
    Fp8BlockScaledMMLinearKernel,
)
from vllm.model_executor.layers.quantization.utils.fp8_utils import per_token_group_quant_fp8

from . import scaled_mm


def install() -> None:
    region = scaled_mm.product(lambda a_scale: a_scale.T.contiguous().T)
    shipped = Fp8BlockScaledMMLinearKernel.apply_weights

    def apply_weights(
        self: Any, layer: Any, x: Tensor, bias: Tensor | None = None, **rest: Any
    ) -> Tensor:
        given = self._get_layer_params(layer)
        b, b_scale = given.weight, given.weight_scale_inv
        b_scale = given.weight_scale if b_scale is None else b_scale
        if not (
            x.dtype == self.config.out_dtype == torch.bfloat16
            and b_scale.dtype == torch.float32
            and b_scale.shape == (-(-len(b) // 128), b.shape[1] // 128)
            and scaled_mm.fits(b, 128)
        ):
            return shipped(self, layer, x, bias, **rest)
        rows = x.view(-1, x.shape[-1])
        if self.apply_input_quant:
            a, a_scale = self.quant_fp8(rows)
        else:  # The library would do it inside its product.
            a, a_scale = per_token_group_quant_fp8(
                rows, 128, column_major_scales=True, use_ue8m0=False
            )
        out = region(a, b, a_scale, b_scale.contiguous())
        return (out if bias is None else out + bias).view(*x.shape[:-1], len(b))

    Fp8BlockScaledMMLinearKernel.apply_weights = apply_weights
