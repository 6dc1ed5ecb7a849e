"""The product in a linear layer with an FP8 scale for each token and each output channel."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from vllm import _custom_ops
from vllm.model_executor.kernels.linear.scaled_mm.cutlass import CutlassFP8ScaledMMLinearKernel

from . import calls


def fits(b: Tensor, k_step: int) -> bool:
    n, k = b.shape
    return b.is_contiguous() and n % 64 == 0 and k % k_step == 0 and max(n, k) <= 16384


def product(arranged: Callable[[Tensor], Tensor]) -> Any:
    """`arranged` gives the activations' scales the layout that the region promises."""

    def multiply(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
        a, a_scale = a.contiguous(), arranged(a_scale)
        if calls.supports(a, b, a_scale, b_scale):
            return calls.run(a, b, a_scale, b_scale).contiguous()
        return _custom_ops.cutlass_scaled_mm(a, b.T, a_scale, b_scale.T, torch.bfloat16)

    return calls.custom_op(
        "(Tensor a, Tensor b, Tensor a_scale, Tensor b_scale) -> Tensor",
        multiply,
        lambda a, b, *_: a.new_empty(a.shape[0], b.shape[0], dtype=torch.bfloat16),
    )


def install() -> None:
    region, shipped = product(Tensor.contiguous), CutlassFP8ScaledMMLinearKernel.apply_scaled_mm

    def apply_scaled_mm(self: Any, **given: Any) -> Tensor:
        b, bias = given["B"].T, given["bias"]
        if not (
            self.quant_fp8.use_per_token_if_dynamic
            and not self.quant_fp8.static
            and given["out_dtype"] == torch.bfloat16
            and b.shape == (self.logical_output_size, given["A"].shape[1])
            and given["Bs"].numel() == len(b)
            and fits(b, 64)
        ):
            return shipped(self, **given)
        out = region(given["A"], b, given["As"].view(-1, 1), given["Bs"].view(-1, 1))
        return (out if bias is None else out + bias).view(*given["output_shape"][:-1], len(b))

    CutlassFP8ScaledMMLinearKernel.apply_scaled_mm = apply_scaled_mm
