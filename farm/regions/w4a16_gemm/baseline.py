from functools import cache

from torch import Tensor
from vllm.model_executor.layers.quantization.utils import marlin_utils
from vllm.scalar_type import scalar_types

_locks = cache(marlin_utils.get_marlin_workspace)  # An engine keeps them too.


def run(x: Tensor, b: Tensor, scales: Tensor) -> Tensor:
    no_zeros, n, k = b.new_empty(0), scales.shape[1], x.shape[1]
    return marlin_utils.apply_gptq_marlin_linear(
        x, b, scales, no_zeros, _locks(x.device), scalar_types.uint4b8, n, k
    )
