from torch import Tensor, bfloat16
from vllm import _custom_ops


def run(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, alpha: Tensor) -> Tensor:
    return _custom_ops.cutlass_scaled_fp4_mm(a, b, a_scale, b_scale, alpha, bfloat16)
