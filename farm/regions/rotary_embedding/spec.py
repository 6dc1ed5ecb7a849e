"""run(positions: int64[T], q: bf16[T, Hq, D], k: bf16[T, Hk, D], cos_sin: bf16[P, R]) -> (q, k)

It rotates the first R values of each head in place, as GPT-NeoX does, and returns q and k.
They are views of one projection: use stride(0), and write nothing between their rows.
D is a multiple of 16 up to 256, and R is D or half of it. Hq is a multiple of Hk.
P may be in the millions.
"""

from typing import Any

import torch

from farm.regions.rotary_embedding.reference import reference
from farm.schema.config import Architecture
from farm.tasks.inputs import draws
from farm.tasks.operands import Operand
from farm.tasks.region import ANY_SIZE, TOKENS, Region, Work, multiples_of
from farm.tasks.sizes import usual

POSITIONS = 4096


def angles(rotated: int) -> torch.Tensor:
    base = 10 ** (4 + 2 * torch.rand(()))  # So that a kernel cannot have one built in.
    turns = torch.arange(POSITIONS)[:, None] * base ** -(torch.arange(0, rotated, 2) / rotated)
    return torch.cat([turns.cos(), turns.sin()], -1).bfloat16()


def arguments(tokens: int, heads: int, kv_heads: int, head_size: int, rotated: int) -> list[Any]:
    qkv = draws.normal(tokens, heads + 2 * kv_heads, head_size)
    q, k, _ = qkv.split([heads, kv_heads, kv_heads], 1)
    cos_sin = angles(rotated)
    return [torch.randint(POSITIONS, (tokens,)), q, k, cos_sin]


def work(positions: torch.Tensor, q: torch.Tensor, k: torch.Tensor, cos_sin: torch.Tensor) -> Work:
    values = len(positions) * (q.shape[1] + k.shape[1]) * cos_sin.shape[1]
    return Work(flops=3 * values, read_bytes=values * q.itemsize)


def served(model: Architecture) -> tuple[int, ...]:
    heads, kv_heads, size = model.attention
    return heads, kv_heads, size, size


def constraint(heads: int, kv_heads: int, head_size: int, rotated: int, **_: int) -> bool:
    return heads % kv_heads == 0 and rotated in (head_size, head_size // 2)


REGION = Region(
    reference=reference,
    axes={
        "tokens": TOKENS,
        "heads": ANY_SIZE,
        "kv_heads": ANY_SIZE,
        "head_size": multiples_of(16, 256),
        "rotated": multiples_of(8, 256),
    },
    constraint=constraint,
    inputs={
        "positions": Operand(
            "int64", "tokens", values=(0, POSITIONS - 1), indexes=("cos_sin",), most_rows=2**21
        ),
        "q": Operand("bfloat16", "tokens, heads, head_size", in_place=True),
        "k": Operand("bfloat16", "tokens, kv_heads, head_size", in_place=True),
        "cos_sin": Operand("bfloat16", f"{POSITIONS}, rotated", kept=True),
    },
    outputs=[
        Operand("bfloat16", "tokens, heads, head_size"),
        Operand("bfloat16", "tokens, kv_heads, head_size"),
    ],
    arguments=arguments,
    work=work,
    served=served,
    usual={"heads": usual.HEADS, "kv_heads": usual.KV_HEADS, "head_size": usual.HEAD_SIZES},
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
