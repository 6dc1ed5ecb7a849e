"""run(a: fp8[T, K], b: fp8[N, K], a_scale: float32[T, 1], b_scale: float32[N, 1]) -> bf16[T, N]

fp8 is float8_e4m3fn. N and K are multiples of 64 up to 16384. Inputs are contiguous.
The sum may stay in a tensor core's FP8 accumulator, as the reference's does on a GPU.
"""

from typing import Any

import torch

from farm.regions.fp8_gemm.reference import reference
from farm.schema.config import Architecture, Device
from farm.tasks.info import OWN
from farm.tasks.inputs import draws
from farm.tasks.operands import Operand
from farm.tasks.region import TOKENS, WIDTHS, Region, Work
from farm.tasks.sizes import usual


def arguments(tokens: int, n: int, k: int, pattern: str = OWN) -> list[Any]:
    a_scale = draws.fp8_scales(tokens, 1) * draws.token_scales(pattern, tokens)[:, None]
    return [draws.fp8(tokens, k), draws.fp8(n, k), a_scale, draws.fp8_scales(n, 1, size=k**-0.5)]


def work(*tensors: torch.Tensor) -> Work:
    a, b, *_ = tensors
    return Work(flops=2 * len(a) * b.numel(), read_bytes=sum(t.nbytes for t in tensors))


def served(model: Architecture) -> tuple[int, ...]:
    """Its QKV projection."""
    heads, kv_heads, size = model.attention
    return (heads + 2 * kv_heads) * size, model.hidden_size


CHECKED: dict[Device, list[tuple[int, ...]]] = {
    "cuda": [
        (3, 576, 7168), (7, 16384, 1536), (16, 4096, 14336), (33, 64, 128), (129, 2112, 7168),
        (257, 7168, 256), (1027, 4096, 4096), (4099, 7168, 2048),
    ],
    "cpu": [(3, 576, 384), (2, 64, 7168), (7, 2112, 128), (129, 192, 256), (1027, 64, 128)],
}  # fmt: skip
REGION = Region(
    reference=reference,
    axes={"tokens": TOKENS, "n": WIDTHS, "k": WIDTHS},
    # Weights of one sign would ask more of a tensor core's FP8 accumulator than any model does.
    inputs={
        "a": Operand("float8_e4m3fn", "tokens, k"),
        "b": Operand("float8_e4m3fn", "n, k", kept=True),
        "a_scale": Operand("float32", "tokens, 1", kept=True),
        "b_scale": Operand("float32", "n, 1", kept=True),
    },
    outputs=[Operand("bfloat16", "tokens, n")],
    arguments=arguments,
    work=work,
    served=served,
    usual={"n": usual.WIDTHS, "k": usual.WIDTHS},
    patterns=[draws.TOKEN_SCALES],
    timed={"cuda": (6144, 4096), "cpu": (128, 256)},  # Llama 3 8B's QKV projection.
    checked={device: [*sizes, (5, 192, 576)] for device, sizes in CHECKED.items()},
)
