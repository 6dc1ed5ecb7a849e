from torch import Tensor
from vllm.model_executor.layers.fused_moe.moe_align_block_size import moe_align_block_size


def run(topk_ids: Tensor, block_size: int) -> tuple[Tensor, ...]:
    return moe_align_block_size(topk_ids, block_size, num_experts=384)
