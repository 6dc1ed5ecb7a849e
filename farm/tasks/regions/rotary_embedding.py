"""run(positions: int64[T], q: bf16[T, Hq, D], k: bf16[T, Hk, D], cos_sin: bf16[P, R]) -> (q, k)

It rotates the first R values of each head in place, as GPT-NeoX does, and returns q and k.
They are views of one projection: use stride(0), and write nothing between their rows.
D is a multiple of 16 up to 256, and R is D or half of it.
"""

from typing import Any

import torch

from farm.schema.config import Architecture
from farm.tasks.inputs import draws
from farm.tasks.operation import Operation, Work

POSITIONS = 4096


def reference(
    positions: torch.Tensor, q: torch.Tensor, k: torch.Tensor, cos_sin: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    cos, sin = cos_sin[positions, None].chunk(2, -1)
    for heads in (q, k):
        rotated = heads[..., : cos_sin.shape[1]]
        first, second = rotated.chunk(2, -1)
        rotated.copy_(torch.cat([first * cos - second * sin, second * cos + first * sin], -1))
    return q, k


def arguments(
    pattern: str, tokens: int, heads: int, kv_heads: int, head_size: int, rotated: int
) -> list[Any]:
    qkv = draws.normal(tokens, heads + 2 * kv_heads, head_size)
    q, k, _ = qkv.split([heads, kv_heads, kv_heads], 1)
    base = 10 ** (4 + 2 * torch.rand(()))  # So that a kernel cannot have one built in.
    angles = torch.arange(POSITIONS)[:, None] * base ** -(torch.arange(0, rotated, 2) / rotated)
    cos_sin = torch.cat([angles.cos(), angles.sin()], -1).bfloat16()
    return [torch.randint(POSITIONS, (tokens,)), q, k, cos_sin]


def work(positions: torch.Tensor, q: torch.Tensor, k: torch.Tensor, cos_sin: torch.Tensor) -> Work:
    values = len(positions) * (q.shape[1] + k.shape[1]) * cos_sin.shape[1]
    return Work(flops=3 * values, read_bytes=values * q.itemsize)


def served(model: Architecture) -> tuple[int, ...] | None:
    heads, kv_heads, size = model.attention
    return (heads, kv_heads, size, size) if heads and size in range(16, 257, 16) else None


REGION = Operation(
    reference=reference,
    arguments=arguments,
    work=work,
    place="rotary_embedding",
    served=served,
    varied=("q", "k"),
    timed={"cuda": (32, 8, 128, 128), "cpu": (4, 2, 64, 64)},  # Llama 3 8B's, and a small one.
    checked={
        "cuda": [
            (3, 9, 3, 64, 64), (7, 16, 16, 256, 256), (33, 32, 2, 128, 64), (129, 28, 4, 128, 128),
            (257, 32, 32, 96, 96), (1027, 64, 8, 128, 128), (4099, 8, 1, 128, 128),
        ],
        "cpu": [
            (2, 32, 8, 128, 128), (3, 9, 3, 64, 64), (5, 32, 2, 128, 64), (2, 16, 16, 256, 256),
            (7, 28, 4, 96, 96), (129, 1, 1, 16, 16),
        ],
    },
)  # fmt: skip
