from torch import Tensor
from vllm import _custom_ops


def run(positions: Tensor, q: Tensor, k: Tensor, cos_sin: Tensor) -> tuple[Tensor, Tensor]:
    _custom_ops.rotary_embedding(positions, q, k, q.shape[2], cos_sin, is_neox=True)
    return q, k
