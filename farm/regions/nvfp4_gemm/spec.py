"""run(a: uint8[T, K / 2], b: uint8[N, K / 2], a_scale, b_scale, alpha: float32[]) -> bf16[T, N]

Each byte holds two FP4 (E2M1) values, the low bits first. The product is multiplied by alpha.
Each 16 values of a row have a float8_e4m3fn scale, which is not negative. The scales are
[rows, K / 16], with the rows padded to a multiple of 128, and are stored as tcgen05.mma takes them:
row r's block s is at r // 128 * 8K + s // 4 * 512 + r % 32 * 16 + r % 128 // 32 * 4 + s % 4.
The scales of rows that pad a batch, or that pad the scales, may be NaN.
N is a multiple of 64 up to 65536, and K of 64 up to 32768. Inputs are contiguous.
"""

from typing import Any

import torch

from farm.regions.fp8_gemm.spec import served
from farm.regions.nvfp4_gemm.reference import reference
from farm.schema.config import Arch
from farm.tasks.info import OWN
from farm.tasks.inputs import rare
from farm.tasks.operands import Operand
from farm.tasks.region import TOKENS, Region, Work, multiples_of
from farm.tasks.sizes import usual

BLACKWELL: tuple[Arch, ...] = ("sm_100", "sm_103", "sm_120")
BLOCK_SCALES, NAN_SCALES = "block scales", "NaN scales"
_NAN, _USUAL_CODES, _RMS = 0x7F, (0x60, 0x78), 340  # Scales of 32 to 240, and their values' size.


def block_scales(rows: int, k: int, pattern: str, live: int) -> torch.Tensor:
    """NaN is in the rows from `live` on."""
    shape, spread = (-(-rows // 128) * 128, k // 16), pattern == BLOCK_SCALES
    codes = torch.randint(*((0, _NAN) if spread else _USUAL_CODES), shape, dtype=torch.uint8)
    if spread:  # Or a row's largest scale would hide its denormal ones.
        codes = codes % torch.randint(1, _NAN + 1, (len(codes), 1), dtype=torch.uint8)
    codes[live:] = _NAN if pattern == NAN_SCALES else 0
    tiles = codes.view(-1, 4, 32, k // 64, 4).transpose(1, 3)
    return tiles.reshape(shape).view(torch.float8_e4m3fn)


def arguments(tokens: int, n: int, k: int, pattern: str = OWN) -> list[Any]:
    a, b = (torch.randint(256, (rows, k // 2), dtype=torch.uint8) for rows in (tokens, n))
    live = rare.live_rows(tokens) if pattern == NAN_SCALES else tokens
    alpha = 2 ** torch.empty(()).uniform_(-1, 1) * k**-0.5 / _RMS**2
    return [a, b, block_scales(tokens, k, pattern, live), block_scales(n, k, pattern, n), alpha]


def work(a: torch.Tensor, b: torch.Tensor, *_: torch.Tensor) -> Work:
    return Work(flops=4 * len(a) * b.numel(), read_bytes=(a.nbytes + b.nbytes) * 9 // 8)


REGION = Region(
    reference=reference,
    axes={"tokens": TOKENS, "n": multiples_of(64, 65536), "k": multiples_of(64, 32768)},
    inputs={
        "a": Operand("uint8", "tokens, k // 2", packs="fp4"),
        "b": Operand("uint8", "n, k // 2", packs="fp4", kept=True),
        "a_scale": Operand("float8_e4m3fn", "(tokens + 127) // 128 * 128, k // 16", kept=True),
        "b_scale": Operand("float8_e4m3fn", "(n + 127) // 128 * 128, k // 16", kept=True),
        "alpha": Operand("float32", "", kept=True),
    },
    outputs=[Operand("bfloat16", "tokens, n")],
    arguments=arguments,
    work=work,
    served=served,
    usual={"n": (*usual.WIDTHS, 28672, 57344), "k": (*usual.WIDTHS, 28672)},
    patterns=[BLOCK_SCALES, NAN_SCALES],
    without_families=["times 1e-3"],  # FP4 would hold only zeros.
    baseline_arch=BLACKWELL,
    timed={"cuda": (6144, 4096), "cpu": (128, 256)},  # Llama 3 8B's QKV projection.
    checked={
        "cuda": [
            (3, 576, 7168), (7, 28672, 1536), (16, 4096, 14336), (33, 64, 64), (129, 2112, 7168),
            (257, 7168, 320), (1027, 4096, 4096), (4099, 7168, 2048),
        ],
        "cpu": [(3, 576, 384), (2, 64, 2048), (129, 192, 64), (1027, 64, 128), (5, 192, 576)],
    },
)  # fmt: skip
