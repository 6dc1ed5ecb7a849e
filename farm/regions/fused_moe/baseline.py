from torch import Tensor
from vllm.model_executor.layers.fused_moe.fused_moe import fused_experts


def run(x: Tensor, w13: Tensor, w2: Tensor, topk_weights: Tensor, topk_ids: Tensor) -> Tensor:
    return fused_experts(x, w13, w2, topk_weights, topk_ids)
