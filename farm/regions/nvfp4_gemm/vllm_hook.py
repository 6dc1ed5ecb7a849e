"""The product in a linear layer whose weights and activations are NVFP4.

Such layers are given CUTLASS's layout, where vLLM would choose one of FlashInfer's.
"""

from typing import Any

import torch
from torch import Tensor
from vllm import _custom_ops

from . import calls, scaled_mm, targets


def _multiply(*tensors: Tensor) -> Tensor:
    if calls.supports(*tensors):
        return calls.run(*tensors).contiguous()
    return _custom_ops.cutlass_scaled_fp4_mm(*tensors, torch.bfloat16)


def install() -> None:
    cutlass = f"{scaled_mm.KERNELS}.nvfp4.cutlass:CutlassNvFp4LinearKernel"
    targets.find(f"{cutlass}.apply_weights", "self layer x bias")
    targets.find(f"{cutlass}.prepare_input", "self layer x")
    region = calls.custom_op(
        "(Tensor a, Tensor b, Tensor a_scale, Tensor b_scale, Tensor alpha) -> Tensor",
        _multiply,
        lambda a, b, *_: a.new_empty(a.shape[0], b.shape[0], dtype=torch.bfloat16),
    )

    class NvFp4Region(targets.find(cutlass)):  # type: ignore[misc]
        def apply_weights(self, layer: Any, x: Any, bias: Tensor | None = None) -> Tensor:
            n, k = layer.output_size_per_partition, layer.input_size_per_partition
            dtype = x.dtype if isinstance(x, Tensor) else x.orig_dtype  # A norm may quantise it.
            if n % 64 or k % 64 or n > 65536 or k > 32768 or dtype != torch.bfloat16:
                return super().apply_weights(layer, x, bias)
            a = self.prepare_input(layer, x)
            a_scale, alpha = a.scale.view(-1, k // 16), layer.alpha.view(())
            out = region(a.data, layer.weight, a_scale, layer.weight_scale, alpha)
            return (out if bias is None else out + bias).view(*a.orig_shape[:-1], n)

    scaled_mm.prefer(NvFp4Region, "_POSSIBLE_NVFP4_KERNELS")
