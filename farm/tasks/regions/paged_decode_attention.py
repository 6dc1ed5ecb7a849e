"""run(q: bf16[T, Hq, D], cache: bf16[B, page, Hk, 2D], table, lengths, scale) -> bf16[T, Hq, D]

Each of T sequences attends with one query. The cache's last axis holds the key and then the value.
table is int32[T, pages] and lists each sequence's pages. lengths is int32[T], and at least 1.
D is 64, 128 or 256, page is 16, 32 or 64, and Hq is up to 16 times Hk. Inputs are contiguous.
"""

from typing import Any

import torch

from farm.schema.config import Architecture
from farm.tasks.inputs import draws
from farm.tasks.operation import Operation, Work
from farm.tasks.task import wide


def reference(
    q: torch.Tensor, cache: torch.Tensor, table: torch.Tensor, lengths: torch.Tensor, scale: float
) -> torch.Tensor:
    keys, values = cache[table].flatten(1, 2).transpose(1, 2).chunk(2, -1)
    scores = wide(q).unflatten(1, (cache.shape[2], -1)) @ wide(keys).mT * scale
    unseen = torch.arange(keys.shape[2], device=q.device) >= lengths[:, None, None, None]
    weights = scores.masked_fill(unseen, -torch.inf).softmax(-1)
    return (weights.to(q.dtype) @ values).flatten(1, 2)


def arguments(
    pattern: str, tokens: int, heads: int, kv_heads: int, head_size: int, page: int, context: int
) -> list[Any]:
    table = draws.page_table(tokens, page, context)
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


def served(model: Architecture) -> tuple[int, ...] | None:
    heads, kv_heads, size = model.attention
    fits = heads and heads in range(kv_heads, 17 * kv_heads, kv_heads) and size in (64, 128, 256)
    return (heads, kv_heads, size, 16, 512) if fits else None


REGION = Operation(
    reference=reference,
    arguments=arguments,
    work=work,
    place="paged_decode_attention",
    served=served,
    decodes=True,
    varied=("q", "cache"),
    patterns=draws.LENGTHS,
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
