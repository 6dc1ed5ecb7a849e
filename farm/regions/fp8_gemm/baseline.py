from torch import Tensor, bfloat16
from vllm import _custom_ops


def run(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return _custom_ops.cutlass_scaled_mm(a, b.T, a_scale, b_scale, bfloat16)
