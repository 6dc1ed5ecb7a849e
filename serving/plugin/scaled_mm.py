"""What the hooks of the quantised products share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from vllm import _custom_ops

from . import calls, targets

KERNELS = "vllm.model_executor.kernels.linear"


def fits(n: int, k: int, k_step: int) -> bool:
    return n % 64 == 0 and k % k_step == 0 and max(n, k) <= 16384


def prefer(kernel: type, choices: str) -> None:
    """Puts it first in one of vLLM's lists of linear kernels."""
    cuda = targets.find("vllm.platforms:PlatformEnum.CUDA")
    targets.find(f"{KERNELS}:{choices}")[cuda].insert(0, kernel)


def product(arranged: Callable[[Tensor], Tensor]) -> Any:
    """`arranged` gives the activations' scales the layout that the region promises."""

    def multiply(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
        a, a_scale = a.contiguous(), arranged(a_scale)
        if calls.supports(a, b, a_scale, b_scale):
            return calls.run(a, b, a_scale, b_scale).contiguous()
        return _custom_ops.cutlass_scaled_mm(a, b.T, a_scale, b_scale.T, torch.bfloat16)

    return calls.custom_op(
        "(Tensor a, Tensor b, Tensor a_scale, Tensor b_scale) -> Tensor",
        multiply,
        lambda a, b, *_: a.new_empty(a.shape[0], b.shape[0], dtype=torch.bfloat16),
    )
