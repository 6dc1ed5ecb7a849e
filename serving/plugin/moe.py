"""What the hooks of the routed experts share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.experts.triton_moe import TritonExperts
from vllm.model_executor.layers.fused_moe.modular_kernel import FusedMoEKernelModularImpl
from vllm.model_executor.layers.fused_moe.prepare_finalize.no_dp_ep import (
    MoEPrepareAndFinalizeNoDPEPModular,
)

from . import calls


def _is_plain(kernel: Any, given: dict[str, Any]) -> bool:
    experts, (count, hidden, intermediate) = kernel.fused_experts, given["w2"].shape
    return (
        type(experts) is TritonExperts
        and type(kernel.prepare_finalize) is MoEPrepareAndFinalizeNoDPEPModular
        and experts.w1_bias is experts.w2_bias is experts.gemm1_clamp_limit is None
        and experts._lora_context is given["expert_map"] is None
        and given["activation"] == MoEActivation.SILU
        and not given["apply_router_weight_on_input"]
        and given["hidden_states"].dtype == torch.bfloat16
        and hidden % 128 == intermediate % 128 == 0
        and count <= 384
        and given["topk_ids"].shape[1] <= 8
    )


def replace_experts(scales_of: Callable[[Any, Tensor], list[Tensor] | None]) -> None:
    """`scales_of` gives None for experts and weights that are in another format."""
    shipped = FusedMoEKernelModularImpl.apply

    def apply(self: Any, **given: Any) -> Tensor:
        scales = scales_of(self.fused_experts, given["w1"]) if _is_plain(self, given) else None
        if scales is not None:
            tensors = [given["hidden_states"], given["w1"], given["w2"], *scales]
            tensors += [given["topk_weights"].float(), given["topk_ids"].int()]
            tensors = [tensor.contiguous() for tensor in tensors]
            if calls.supports(*tensors):
                return calls.run(*tensors).contiguous()
        return shipped(self, **given)

    FusedMoEKernelModularImpl.apply = apply
