"""run(a: fp8[T, K], b: fp8[N, K], a_scale, b_scale) -> bf16[T, N]

fp8 is float8_e4m3fn. N is a multiple of 64, and K of 128, up to 16384.
a_scale is float32[T, K / 128] and column-major. b_scale is float32[ceil(N / 128), K / 128].
"""

from dataclasses import replace
from math import ceil
from typing import Any

from farm.regions.fp8_gemm import spec as fp8_gemm
from farm.regions.fp8_gemm_block.reference import reference
from farm.schema.config import Architecture
from farm.tasks.info import OWN
from farm.tasks.inputs import draws
from farm.tasks.operands import Operand
from farm.tasks.region import TOKENS, WIDTHS, multiples_of


def arguments(tokens: int, n: int, k: int, pattern: str = OWN) -> list[Any]:
    groups = k // draws.FP8_BLOCK
    b_scale = draws.fp8_scales(ceil(n / draws.FP8_BLOCK), groups, size=k**-0.5)
    a_scale = draws.fp8_scales(groups, tokens) * draws.token_scales(pattern, tokens)
    return [draws.fp8(tokens, k), draws.fp8(n, k), a_scale.T, b_scale]


def served(model: Architecture) -> tuple[int, ...]:
    """Its attention's output projection."""
    heads, _, size = model.attention
    return model.hidden_size, heads * size


REGION = replace(
    fp8_gemm.REGION,
    reference=reference,
    axes={
        "tokens": TOKENS,
        "n": WIDTHS,
        "k": multiples_of(128, 16384),
    },
    inputs={
        "a": Operand("float8_e4m3fn", "tokens, k"),
        "b": Operand("float8_e4m3fn", "n, k", kept=True),
        "a_scale": Operand("float32", "tokens, k // 128", kept=True),
        "b_scale": Operand("float32", "(n + 127) // 128, k // 128", kept=True),
    },
    arguments=arguments,
    served=served,
    timed={"cuda": (7168, 2048), "cpu": (128, 256)},  # DeepSeek-V3's output projection, split by 8.
    checked=fp8_gemm.CHECKED,
)
