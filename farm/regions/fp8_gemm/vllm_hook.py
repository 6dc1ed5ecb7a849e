"""The product in a linear layer with an FP8 scale for each token and each output channel.

vLLM gives these layers to CUTLASS on every GPU that has FP8.
"""

from typing import Any

import torch
from torch import Tensor

from . import scaled_mm, targets


def install() -> None:
    region = scaled_mm.product(Tensor.contiguous)

    def apply_scaled_mm(shipped: Any, self: Any, **given: Any) -> Tensor:
        b, bias = given["B"].T, given["bias"]
        if not (
            self.quant_fp8.use_per_token_if_dynamic
            and not self.quant_fp8.static
            and given["out_dtype"] == torch.bfloat16
            and b.shape == (self.logical_output_size, given["A"].shape[1])
            and given["Bs"].numel() == len(b)
            and b.is_contiguous()
            and scaled_mm.fits(*b.shape, 64)
        ):
            return shipped(self, **given)
        out = region(given["A"], b, given["As"].view(-1, 1), given["Bs"].view(-1, 1))
        return (out if bias is None else out + bias).view(*given["output_shape"][:-1], len(b))

    targets.replace(
        f"{scaled_mm.KERNELS}.fp8.cutlass:CutlassFp8LinearKernel.apply_scaled_mm",
        apply_scaled_mm,
        "self A B out_dtype As Bs bias output_shape",
    )
