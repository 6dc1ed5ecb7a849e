"""run(q: bf16[T, Hq, D], cache: bf16[B, page, Hk, 2D], table, lengths, scale) -> bf16[T, Hq, D]

Each of T sequences attends with one query. The cache's last axis holds the key and then the value.
table is int32[T, pages] and lists each sequence's pages. lengths is int32[T], and at least 1.
Sequences may share pages. Slots past a length may hold NaN, and the cache may be over 4 GiB.
D is 64, 128 or 256, page is 16, 32 or 64, and Hq is up to 16 times Hk. Inputs are contiguous.
"""

from typing import Any

import torch

from farm.regions.paged_decode_attention.reference import reference
from farm.schema.config import Architecture
from farm.tasks.info import OWN
from farm.tasks.inputs import draws
from farm.tasks.operands import Operand
from farm.tasks.region import ANY_SIZE, TOKENS, Region, Work, multiples_of
from farm.tasks.sizes import usual


def arguments(
    tokens: int,
    heads: int,
    kv_heads: int,
    head_size: int,
    page: int,
    context: int,
    pattern: str = OWN,
) -> list[Any]:
    table = draws.page_table(pattern, tokens, page, context)
    return [
        draws.normal(tokens, heads, head_size),
        draws.normal(table.numel(), page, kv_heads, 2 * head_size),
        table,
        draws.lengths(pattern, tokens, page, context),
        head_size**-0.5 * (1 if page == 16 else 1.3),  # So that a kernel cannot have it built in.
    ]


def work(
    q: torch.Tensor, cache: torch.Tensor, table: torch.Tensor, lengths: torch.Tensor, scale: float
) -> Work:
    seen = int(lengths.sum())
    return Work(flops=4 * seen * q[0].numel(), read_bytes=q.nbytes + seen * cache[0, 0].nbytes)


def served(model: Architecture) -> tuple[int, ...]:
    return *model.attention, 16, 512


def constraint(heads: int, kv_heads: int, page: int, context: int, **_: int) -> bool:
    return heads in multiples_of(kv_heads, 16 * kv_heads) and context % page == 0


PAGING = {
    "table": Operand(
        "int32",
        "tokens, context // page",
        values=(0, "tokens * context // page - 1"),
        padding=0,
        indexes=("cache",),
    ),
    "lengths": Operand("int32", "tokens", values=(1, "context"), padding=1),
}
REGION = Region(
    reference=reference,
    axes={
        "tokens": TOKENS,
        "heads": ANY_SIZE,
        "kv_heads": ANY_SIZE,
        "head_size": (64, 128, 256),
        "page": (16, 32, 64),
        "context": multiples_of(16),
    },
    constraint=constraint,
    inputs={
        "q": Operand("bfloat16", "tokens, heads, head_size"),
        "cache": Operand("bfloat16", "tokens * context // page, page, kv_heads, 2 * head_size"),
        **PAGING,
    },
    outputs=[Operand("bfloat16", "tokens, heads, head_size")],
    arguments=arguments,
    work=work,
    served=served,
    usual={"heads": usual.HEADS, "kv_heads": usual.KV_HEADS, "context": usual.CONTEXTS},
    decodes=True,
    patterns=draws.LENGTHS,
    poison=lambda *arguments: draws.poison_cache(*arguments[-4:-1]),
    timed={"cuda": (32, 8, 128, 16, 512), "cpu": (4, 1, 64, 16, 32)},  # Llama 3 8B's.
    checked={
        "cuda": [
            (1, 32, 8, 128, 16, 32768), (3, 9, 3, 64, 32, 8192), (7, 16, 16, 256, 16, 2048),
            (33, 28, 4, 128, 64, 4096), (129, 16, 1, 128, 16, 1024), (1027, 8, 1, 128, 32, 256),
        ],
        "cpu": [
            (1, 16, 1, 128, 16, 2048), (3, 9, 3, 64, 32, 256), (2, 2, 2, 256, 16, 80),
            (3, 14, 2, 128, 64, 192),
        ],
    },
)  # fmt: skip
