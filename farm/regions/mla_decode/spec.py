"""run(q_latent, q_rope, cache: bf16[B, page, 576], table, lengths, scale) -> bf16[T, H, 512]

Each of T sequences attends with one query, in two parts: bf16[T, H, 512] and bf16[T, H, 64].
All heads share the cache. A row of it is the key, and its first 512 values are the value.
table is int32[T, pages] and lists each sequence's pages. lengths is int32[T], and at least 1.
Sequences may share pages. Slots past a length may hold NaN, and the cache may be over 4 GiB.
H is at most 128, and page is 16, 32 or 64. Inputs are contiguous.
"""

from typing import Any

from farm.regions.mla_decode.reference import reference
from farm.regions.paged_decode_attention.spec import PAGING
from farm.schema.config import Architecture
from farm.tasks.info import OWN
from farm.tasks.inputs import draws
from farm.tasks.operands import Operand
from farm.tasks.region import TOKENS, Region, Work, multiples_of
from farm.tasks.sizes import usual

LATENT, ROPE = 512, 64


def arguments(tokens: int, heads: int, page: int, context: int, pattern: str = OWN) -> list[Any]:
    table = draws.page_table(pattern, tokens, page, context)
    return [
        draws.normal(tokens, heads, LATENT),
        draws.normal(tokens, heads, ROPE),
        draws.normal(table.numel(), page, LATENT + ROPE),
        table,
        draws.lengths(pattern, tokens, page, context),
        0.0722 if page == 16 else 0.1147,  # DeepSeek's, without and with its longer context.
    ]


def work(*arguments: Any) -> Work:
    q_latent, q_rope, cache, _, lengths, _ = arguments
    seen = int(lengths.sum())
    return Work(
        flops=2 * seen * q_latent.shape[1] * (2 * LATENT + ROPE),
        read_bytes=q_latent.nbytes + q_rope.nbytes + seen * cache[0, 0].nbytes,
    )


def served(model: Architecture) -> tuple[int, ...] | None:
    heads, _, _ = model.attention
    return (heads, 16, 1024) if model.size("kv_lora_rank") == LATENT else None


REGION = Region(
    reference=reference,
    axes={
        "tokens": TOKENS,
        "heads": range(1, 129),
        "page": (16, 32, 64),
        "context": multiples_of(16),
    },
    constraint=lambda page, context, **_: context % page == 0,
    inputs={
        "q_latent": Operand("bfloat16", "tokens, heads, 512"),
        "q_rope": Operand("bfloat16", "tokens, heads, 64"),
        "cache": Operand("bfloat16", "tokens * context // page, page, 576"),
        **PAGING,
    },
    outputs=[Operand("bfloat16", "tokens, heads, 512")],
    arguments=arguments,
    work=work,
    baseline_arch="sm_90",  # FlashAttention 3.
    served=served,
    usual={"heads": usual.HEADS, "context": usual.CONTEXTS},
    decodes=True,
    patterns=draws.LENGTHS,
    poison=lambda *arguments: draws.poison_cache(*arguments[-4:-1]),
    timed={"cuda": (16, 16, 1024), "cpu": (2, 16, 16)},  # DeepSeek-V3's, split by 8.
    checked={
        "cuda": [
            (1, 16, 16, 32768), (3, 128, 64, 8192), (7, 20, 32, 2048), (33, 64, 64, 4096),
            (129, 8, 16, 1024), (1027, 16, 32, 256),
        ],
        "cpu": [(1, 16, 16, 1024), (3, 20, 32, 96), (1, 128, 64, 128), (3, 8, 16, 80)],
    },
)  # fmt: skip
