from functools import cache as remembered
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.fused_moe import config
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.experts.triton_moe import TritonExperts
from vllm.model_executor.layers.fused_moe.modular_kernel import FusedMoEKernel
from vllm.model_executor.layers.fused_moe.prepare_finalize import no_dp_ep
from vllm.v1.worker.workspace import init_workspace_manager

init_workspace_manager(torch.device("cuda"))


@remembered
def _layer(experts: int, hidden: int, intermediate: int, top_k: int) -> Any:
    return config.FusedMoEConfig(
        experts, top_k, hidden, intermediate, experts, experts, MoEActivation.SILU, "cuda",
        config.RoutingMethodType.Default, config.FusedMoEParallelConfig.make_no_parallel(),
        torch.bfloat16,
    )  # fmt: skip


def run(x: Tensor, w13: Tensor, w2: Tensor, *rest: Tensor) -> Tensor:
    """FP8 weights are followed by their scales."""
    *scales, topk_weights, topk_ids = rest
    formats = config.FUSED_MOE_UNQUANTIZED_CONFIG
    if scales:
        formats = config.fp8_w8a8_moe_quant_config(*scales, block_shape=[128, 128])
    experts = TritonExperts(_layer(*w2.shape, topk_ids.shape[1]), formats)
    kernel = FusedMoEKernel(no_dp_ep.MoEPrepareAndFinalizeNoDPEPModular(), experts)
    return kernel.apply(
        x, w13, w2, topk_weights, topk_ids, MoEActivation.SILU, len(w2), None, False
    )
