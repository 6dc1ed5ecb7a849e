"""The routed experts, where the weights are bfloat16."""

import torch

from . import moe


def install() -> None:
    moe.prefer_triton("bf16", moe.fits)
    moe.replace_experts(lambda _, w13: [] if w13.dtype == torch.bfloat16 else None)
