"""The routed experts where vLLM runs its Triton ones. Other back ends rearrange the weights."""

import torch

from . import moe


def install() -> None:
    moe.replace_experts(lambda _, w13: [] if w13.dtype == torch.bfloat16 else None)
