"""The product in a linear layer with symmetric 4-bit weights in groups, as GPTQ makes them.

Such layers are given Marlin's layout, where vLLM would choose Machete's on Hopper.
"""

from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.quantization.utils.marlin_utils import apply_gptq_marlin_linear
from vllm.scalar_type import scalar_types

from . import calls, scaled_mm, targets

_CODES = scalar_types.uint4b8


def _multiply(x: Tensor, b: Tensor, scales: Tensor) -> Tensor:
    if calls.supports(x := x.contiguous(), b, scales):
        return calls.run(x, b, scales).contiguous()
    n, k = scales.shape[1], x.shape[1]
    return apply_gptq_marlin_linear(x, b, scales, b.new_empty(0), None, _CODES, n, k)


def install() -> None:
    marlin = f"{scaled_mm.KERNELS}.mixed_precision.marlin:MarlinLinearKernel"
    targets.find(f"{marlin}.apply_weights", "self layer x bias")
    region = calls.custom_op(
        "(Tensor x, Tensor b, Tensor scales) -> Tensor",
        _multiply,
        lambda x, _, scales: x.new_empty(x.shape[0], scales.shape[1]),
    )

    class W4A16Region(targets.find(marlin)):  # type: ignore[misc]
        @classmethod
        def can_implement(cls, c: Any) -> tuple[bool, str | None]:
            k, n = c.partition_weight_shape
            fits = (
                (c.weight_type, c.act_type, c.zero_points) == (_CODES, torch.bfloat16, False)
                and c.group_size in (32, 64, 128)
                and k in range(256, 32768 + 1, 128)
                and n in range(64, 65536 + 1, 64)
            )
            return super().can_implement(c) if fits else (False, "it is outside the contract")

        def process_weights_after_loading(self, layer: Any) -> None:
            bias = None if getattr(layer, "bias", None) is None else layer.bias.data.clone()
            super().process_weights_after_loading(layer)
            if bias is not None:  # Marlin has reordered it.
                layer.bias.data.copy_(bias)

        def apply_weights(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
            b, scales, _ = self._get_weight_params(layer)
            out = region(x.reshape(-1, x.shape[-1]), b, scales)
            return (out if bias is None else out + bias).view(*x.shape[:-1], out.shape[1])

    scaled_mm.prefer(W4A16Region, "_POSSIBLE_KERNELS")
