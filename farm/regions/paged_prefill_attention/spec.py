"""run(q: bf16[T, Hq, D], cache, table, starts, lengths, chunk: int, scale) -> bf16[T, Hq, D]

Causal attention for S sequences, with cache and table as in paged_decode_attention.
starts is int32[S + 1], from 0 to T. Sequence s has the queries from starts[s] to starts[s + 1]: at
most chunk, and perhaps none. They are the last of its lengths[s] tokens, all in the cache.
Sequences may share pages. Slots past a length may hold NaN, and the cache may be over 4 GiB.
D is 64, 128 or 256, page is 16, 32 or 64, and Hq is up to 16 times Hk. Inputs are contiguous.
"""

from dataclasses import replace
from typing import Any

import torch

from farm.regions.paged_decode_attention import spec as decode
from farm.regions.paged_prefill_attention.reference import reference
from farm.tasks.info import OWN
from farm.tasks.inputs import draws
from farm.tasks.operands import Operand
from farm.tasks.region import ANY_SIZE, Work

MIXED, NEW = "mixed steps", "new prompts"


def query_counts(pattern: str, tokens: int, sequences: int, chunk: int) -> torch.Tensor:
    """The own are decodes and as few prompts as fill the step. Others are long, single or empty."""
    kinds, some = torch.randint(4, (sequences,)), torch.randint(1, chunk + 1, (sequences,))
    wishes = torch.ones_like(kinds) if pattern == OWN else kinds.where(kinds < 2, some)

    def granted(wanted: torch.Tensor, most: int | torch.Tensor) -> torch.Tensor:
        return wanted.cumsum(0).clamp(max=most).diff(prepend=wanted[:1] * 0)

    counts = granted(wishes, tokens)
    return (counts + granted(chunk - counts, tokens - counts.sum()))[torch.randperm(sequences)]


def arguments(
    tokens: int,
    heads: int,
    kv_heads: int,
    head_size: int,
    page: int,
    context: int,
    chunk: int,
    sequences: int,
    pattern: str = OWN,
) -> list[Any]:
    kind = "random lengths" if pattern in (MIXED, NEW) else pattern
    _, cache, table, lengths, scale = decode.arguments(
        sequences, heads, kv_heads, head_size, page, context, kind
    )
    counts = query_counts(pattern, tokens, sequences, chunk).int()
    if kind == "random lengths":  # The longest counts only where the step has tokens for it.
        lengths = lengths.scatter(0, counts.argmax(0, keepdim=True), context)
    lengths = {OWN: torch.full_like(counts, chunk), NEW: counts}.get(pattern, lengths)
    starts = torch.cat([counts[:1] * 0, counts.cumsum(0)]).int()
    q = draws.normal(tokens, heads, head_size)
    return [q, cache, table, starts, lengths.maximum(counts), chunk, scale]


def work(q: torch.Tensor, cache: torch.Tensor, *others: Any) -> Work:
    _, starts, lengths, *_ = others
    counts = starts.diff().long()
    pairs, seen = (counts * lengths - counts * (counts - 1) // 2).sum(), lengths[counts > 0].sum()
    return Work(4 * int(pairs) * q[0].numel(), q.nbytes + int(seen) * cache[0, 0].nbytes)


def constraint(tokens: int, chunk: int, sequences: int, **others: int) -> bool:
    fits = tokens <= sequences * chunk and chunk <= others["context"]
    return fits and decode.constraint(**others)


REGION = replace(
    decode.REGION,
    reference=reference,
    axes={**decode.REGION.axes, "chunk": ANY_SIZE, "sequences": ANY_SIZE},
    constraint=constraint,
    inputs={
        "q": Operand("bfloat16", "tokens, heads, head_size"),
        "cache": Operand("bfloat16", "sequences * context // page, page, kv_heads, 2 * head_size"),
        "table": Operand(
            "int32",
            "sequences, context // page",
            values=(0, "sequences * context // page - 1"),
            indexes=("cache",),
        ),
        "starts": Operand("int32", "sequences + 1", values=(0, "tokens")),
        "lengths": Operand("int32", "sequences", values=(0, "context")),
    },
    arguments=arguments,
    work=work,
    served=lambda model: (*decode.served(model), 256, 9),
    usual={**decode.REGION.usual, "chunk": (2, 512, 2048, 8192), "sequences": (1, 64, 512, 1024)},
    decodes=False,
    patterns=[MIXED, NEW, "page edges", "full", draws.SHARED_PAGES],
    poison=lambda q, cache, table, starts, lengths, *_: draws.poison_cache(cache, table, lengths),
    timed={"cuda": (32, 8, 128, 16, 512, 256, 9), "cpu": (2, 1, 64, 16, 176, 176, 3)},
    checked={
        "cuda": [
            (3, 9, 3, 64, 32, 8192, 2, 3), (33, 28, 4, 128, 64, 4096, 20, 6),
            (129, 16, 16, 256, 16, 2048, 100, 4), (700, 8, 2, 128, 16, 32768, 700, 1),
            (1027, 16, 1, 128, 16, 1024, 600, 201), (4099, 8, 1, 128, 32, 8192, 4099, 2),
        ],
        "cpu": [
            (7, 9, 3, 64, 32, 256, 5, 3), (3, 2, 2, 256, 16, 80, 2, 2),
            (70, 2, 1, 128, 16, 160, 70, 2), (11, 14, 2, 128, 64, 192, 11, 3),
        ],
    },
)  # fmt: skip
