from torch import Tensor
from vllm.model_executor.layers.fused_moe.config import fp8_w8a8_moe_quant_config
from vllm.model_executor.layers.fused_moe.fused_moe import fused_experts


def run(*tensors: Tensor) -> Tensor:
    x, w13, w2, w13_scale, w2_scale, topk_weights, topk_ids = tensors
    scales = fp8_w8a8_moe_quant_config(w13_scale, w2_scale, block_shape=[128, 128])
    return fused_experts(x, w13, w2, topk_weights, topk_ids, quant_config=scales)
