"""The product in a linear layer with symmetric 4-bit weights in groups, as GPTQ makes them.

Such layers are given Marlin's layout, where vLLM would choose Machete's on Hopper.
"""

from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.quantization.utils.marlin_utils import (
    apply_gptq_marlin_linear,
    marlin_permute_scales,
)
from vllm.model_executor.parameter import permute_param_layout_
from vllm.scalar_type import scalar_types

from . import calls, scaled_mm, targets

_CODES = scalar_types.uint4b8


def _multiply(x: Tensor, b: Tensor, scales: Tensor) -> Tensor:
    if calls.supports(x := x.contiguous(), b, scales):
        return calls.run(x, b, scales).contiguous()
    n, k = scales.shape[1], x.shape[1]
    return apply_gptq_marlin_linear(x, b, scales, b.new_empty(0), None, _CODES, n, k)


def _repacked(weight: Any) -> Tensor:
    """vLLM's wheel has its own op for this only as PTX on Hopper, which older drivers refuse."""
    by_column = permute_param_layout_(weight, input_dim=1, output_dim=0, packed_dim=1).data
    n, k = len(by_column), 8 * by_column.shape[1]
    pairs = by_column.contiguous().view(torch.uint8)
    codes = torch.stack([pairs & 15, pairs >> 4], -1).view(n // 64, 4, 2, 8, k // 16, 2, 4, 2)
    low, high = codes.permute(5, 4, 0, 3, 6, 1, 7, 2).reshape(2, k // 16, 8 * n)
    return (low | high << 4).view(torch.int32)


def _reordered(scales: Any, group: int) -> Tensor:
    by_group = permute_param_layout_(scales, input_dim=0, output_dim=1).data.contiguous()
    return marlin_permute_scales(by_group, group * len(by_group), by_group.shape[1], group)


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
            group = self.config.group_size
            self._transform_param(layer, self.w_q_name, _repacked)
            self._transform_param(layer, self.w_s_name, lambda scales: _reordered(scales, group))

        def apply_weights(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
            b, scales, _ = self._get_weight_params(layer)
            out = region(x.reshape(-1, x.shape[-1]), b, scales)
            return (out if bias is None else out + bias).view(*x.shape[:-1], out.shape[1])

    scaled_mm.prefer(W4A16Region, "_POSSIBLE_KERNELS")
