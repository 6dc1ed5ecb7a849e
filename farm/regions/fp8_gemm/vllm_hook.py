"""The product in a linear layer with an FP8 scale for each token and each output channel."""

from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.kernels.linear.scaled_mm.cutlass import CutlassFP8ScaledMMLinearKernel

from . import scaled_mm


def install() -> None:
    region = scaled_mm.product(Tensor.contiguous)
    shipped = CutlassFP8ScaledMMLinearKernel.apply_scaled_mm

    def apply_scaled_mm(self: Any, **given: Any) -> Tensor:
        b, bias = given["B"].T, given["bias"]
        if not (
            self.quant_fp8.use_per_token_if_dynamic
            and not self.quant_fp8.static
            and given["out_dtype"] == torch.bfloat16
            and b.shape == (self.logical_output_size, given["A"].shape[1])
            and given["Bs"].numel() == len(b)
            and scaled_mm.fits(b, 64)
        ):
            return shipped(self, **given)
        out = region(given["A"], b, given["As"].view(-1, 1), given["Bs"].view(-1, 1))
        return (out if bias is None else out + bias).view(*given["output_shape"][:-1], len(b))

    CutlassFP8ScaledMMLinearKernel.apply_scaled_mm = apply_scaled_mm
