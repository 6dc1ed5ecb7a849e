"""As fused_moe, where the weights are FP8 with a scale for each 128x128 block."""

from typing import Any

import torch
from torch import Tensor

from . import moe


def _scales(experts: Any, w13: Tensor) -> list[Tensor] | None:
    by_block = w13.dtype == torch.float8_e4m3fn and experts.block_shape == [128, 128]
    return [experts.w1_scale, experts.w2_scale] if by_block else None


def install() -> None:
    moe.prefer_triton("fp8_block", moe.fits)
    moe.replace_experts(_scales)
