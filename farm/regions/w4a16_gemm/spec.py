"""run(x: bf16[T, K], b: int32[K / 16, 2N], scales: bf16[K / G, N]) -> bf16[T, N]

b holds 4-bit weights in Marlin's order. A weight is its code less 8, times its group's scale.
b[r, 128 * c + 16 * i + 4 * q + j] has eight codes. The one at bit 16 * u + 8 * v + 4 * w is that of
row 16 * r + 8 * w + 2 * q + u and column 64 * c + 16 * j + 8 * v + i, as mma.m16n8k16 takes them.
The scale of column 64 * c + 8 * j + i is at 64 * c + 8 * i + j, and may be negative.
G is 32, 64 or 128. N is a multiple of 64 up to 65536, and K of 128 from 256 to 32768.
Inputs are contiguous.
"""

from typing import Any

import torch

from farm.regions.fp8_gemm.spec import served
from farm.regions.w4a16_gemm.reference import reference
from farm.tasks.info import OWN
from farm.tasks.inputs import draws
from farm.tasks.operands import Operand
from farm.tasks.region import TOKENS, Region, Work, multiples_of
from farm.tasks.sizes import usual

EXTREME = "extreme codes"
_CODES_RMS = 4.6


def arguments(tokens: int, n: int, k: int, group: int, pattern: str = OWN) -> list[Any]:
    pairs = torch.randint(256, (k // 16, 8 * n), dtype=torch.uint8)
    scales = 2 ** torch.empty(k // group, n).uniform_(-1, 1) * k**-0.5 / _CODES_RMS
    if pattern == EXTREME:
        pairs, scales = (pairs & 0x11) * 15, scales * torch.randn_like(scales).sign()
    return [draws.normal(tokens, k), pairs.view(torch.int32), scales.bfloat16()]


def work(x: torch.Tensor, b: torch.Tensor, scales: torch.Tensor) -> Work:
    return Work(2 * x.numel() * scales.shape[1], read_bytes=x.nbytes + b.nbytes + scales.nbytes)


REGION = Region(
    reference=reference,
    axes={
        "tokens": TOKENS,
        "n": multiples_of(64, 65536),
        "k": range(256, 32768 + 1, 128),
        "group": (32, 64, 128),
    },
    inputs={
        "x": Operand("bfloat16", "tokens, k"),
        "b": Operand("int32", "k // 16, 2 * n", packs="uint4", kept=True),
        "scales": Operand("bfloat16", "k // group, n", kept=True),
    },
    outputs=[Operand("bfloat16", "tokens, n")],
    arguments=arguments,
    work=work,
    served=lambda model: (*served(model), 128),
    usual={"n": (*usual.WIDTHS, 28672, 57344), "k": (*usual.WIDTHS, 28672)},
    patterns=[EXTREME],
    timed={"cuda": (6144, 4096, 128), "cpu": (128, 256, 128)},  # Llama 3 8B's QKV projection.
    checked={
        "cuda": [
            (3, 576, 7168, 64), (7, 28672, 1536, 128), (16, 4096, 14336, 128), (33, 64, 256, 32),
            (129, 2112, 7168, 32), (1027, 4096, 4096, 64), (4099, 7168, 2048, 128),
        ],
        "cpu": [(3, 576, 384, 64), (2, 64, 2048, 128), (129, 192, 256, 32), (5, 128, 384, 32)],
    },
)  # fmt: skip
