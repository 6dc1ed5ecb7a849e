"""run(a: fp8[T, K], b: fp8[N, K], a_scale, b_scale) -> bf16[T, N]

fp8 is float8_e4m3fn. N is a multiple of 64, and K of 128, up to 16384.
a_scale is float32[T, K / 128] and column-major. b_scale is float32[ceil(N / 128), K / 128].
"""

from dataclasses import replace
from math import ceil
from typing import Any

import torch

from farm.schema.config import Architecture
from farm.tasks.inputs import draws
from farm.tasks.regions import fp8_gemm


def reference(
    a: torch.Tensor, b: torch.Tensor, a_scale: torch.Tensor, b_scale: torch.Tensor
) -> torch.Tensor:
    left = a.to(a_scale.dtype) * a_scale.repeat_interleave(128, 1)
    scales = b_scale.repeat_interleave(128, 0).repeat_interleave(128, 1)
    product = left @ (b.to(b_scale.dtype) * scales[: len(b)]).T
    return product if a.dtype == torch.float64 else product.bfloat16()


def arguments(pattern: str, tokens: int, n: int, k: int) -> list[Any]:
    groups = k // draws.FP8_BLOCK
    b_scale = draws.fp8_scales(ceil(n / draws.FP8_BLOCK), groups, size=k**-0.5)
    return [draws.fp8(tokens, k), draws.fp8(n, k), draws.fp8_scales(groups, tokens).T, b_scale]


def served(model: Architecture) -> tuple[int, ...] | None:
    """Its attention's output projection."""
    heads, _, size = model.attention
    n, k = model.hidden_size, heads * size
    return (n, k) if n in fp8_gemm.WIDTHS and k in fp8_gemm.WIDTHS[1::2] else None


REGION = replace(
    fp8_gemm.REGION,
    reference=reference,
    arguments=arguments,
    place="fp8_gemm_block",
    served=served,
    timed={"cuda": (7168, 2048), "cpu": (128, 256)},  # DeepSeek-V3's output projection, split by 8.
    checked=fp8_gemm.CHECKED,
)
