"""The product in a block-scaled FP8 linear layer.

Such layers are given to vLLM's CUTLASS kernel, as DeepGEMM would quantise their weights again.
"""

from typing import Any

import torch
from torch import Tensor

from . import scaled_mm, targets

_CUTLASS = f"{scaled_mm.KERNELS}.fp8.cutlass:CutlassFp8BlockLinearKernel"


def _suits(config: Any) -> bool:
    return (
        config.weight_quant_key.scale.group_shape == (128, 128)
        and config.out_dtype == torch.bfloat16
        and not config.activation_scale_ue8m0
        and scaled_mm.fits(*config.weight_shape, 128)
    )


def install() -> None:
    region = scaled_mm.product(lambda a_scale: a_scale.T.contiguous().T)
    cutlass = targets.find(_CUTLASS)

    def choose(shipped: Any, config: Any, *args: Any, **given: Any) -> Any:
        if given["quantization"] == "fp8_block_w8a8" and _suits(config):
            given["force_kernel"] = given.get("force_kernel") or cutlass
        return shipped(config, *args, **given)

    def multiply(shipped: Any, self: Any, A: Tensor, B: Tensor, As: Tensor, Bs: Tensor) -> Tensor:
        if _suits(self.config) and B.is_contiguous() and As.dtype == Bs.dtype == torch.float32:
            return region(A, B, As, Bs.contiguous())
        return shipped(self, A, B, As, Bs)

    targets.replace(
        f"{scaled_mm.KERNELS}:choose_scaled_mm_linear_kernel",
        choose,
        "config possible_kernels compute_capability force_kernel quantization activation_quant_key",
    )
    targets.replace(f"{_CUTLASS}.apply_block_scaled_mm", multiply, "self A B As Bs")
