import torch
from torch import Tensor
from vllm.model_executor.layers.utils import cuda_skinny_unquantized_gemm_impl as linear


def run(x: Tensor, w13: Tensor, w2: Tensor) -> Tensor:
    torch.ops._C.silu_and_mul(activated := x.new_empty(len(x), w2.shape[1]), linear(x, w13))
    return linear(activated, w2)
