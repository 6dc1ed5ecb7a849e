"""run(a: fp8[T, K], b: fp8[N, K], a_scale: float32[T, 1], b_scale: float32[N, 1]) -> bf16[T, N]

fp8 is float8_e4m3fn. N and K are multiples of 64 up to 16384. Inputs are contiguous.
The sum may stay in a tensor core's FP8 accumulator, as the reference's does on a GPU.
"""

from typing import Any

import torch

from farm.schema.config import Architecture, Device
from farm.tasks.inputs import draws
from farm.tasks.operation import Operation, Work

WIDTHS = range(64, 16385, 64)


def reference(
    a: torch.Tensor, b: torch.Tensor, a_scale: torch.Tensor, b_scale: torch.Tensor
) -> torch.Tensor:
    if a.is_cuda and a.dtype != torch.float64:  # Rounds as vLLM's kernel does.
        return torch._scaled_mm(
            a, b.T, a_scale, b_scale.view(1, -1), out_dtype=torch.bfloat16, use_fast_accum=True
        )
    product = (a.to(a_scale.dtype) @ b.to(b_scale.dtype).T) * a_scale * b_scale.T
    return product if a.dtype == torch.float64 else product.bfloat16()


def arguments(pattern: str, tokens: int, n: int, k: int) -> list[Any]:
    scales = draws.fp8_scales(tokens, 1), draws.fp8_scales(n, 1, size=k**-0.5)
    return [draws.fp8(tokens, k), draws.fp8(n, k), *scales]


def work(*tensors: torch.Tensor) -> Work:
    a, b, *_ = tensors
    return Work(flops=2 * len(a) * b.numel(), read_bytes=sum(t.nbytes for t in tensors))


def served(model: Architecture) -> tuple[int, ...] | None:
    """Its QKV projection."""
    heads, kv_heads, size = model.attention
    n, k = (heads + 2 * kv_heads) * size, model.hidden_size
    return (n, k) if n in WIDTHS and k in WIDTHS else None


CHECKED: dict[Device, list[tuple[int, ...]]] = {
    "cuda": [
        (3, 576, 7168), (7, 16384, 1536), (16, 4096, 14336), (33, 64, 128), (129, 2112, 7168),
        (257, 7168, 256), (1027, 4096, 4096), (4099, 7168, 2048),
    ],
    "cpu": [(3, 576, 384), (2, 64, 7168), (7, 2112, 128), (129, 192, 256), (1027, 64, 128)],
}  # fmt: skip
REGION = Operation(
    reference=reference,
    arguments=arguments,
    work=work,
    place="fp8_gemm",
    served=served,
    # Weights of one sign would ask more of a tensor core's FP8 accumulator than any model does.
    varied=("a",),
    timed={"cuda": (6144, 4096), "cpu": (128, 256)},  # Llama 3 8B's QKV projection.
    checked={device: [*sizes, (5, 192, 576)] for device, sizes in CHECKED.items()},
)
