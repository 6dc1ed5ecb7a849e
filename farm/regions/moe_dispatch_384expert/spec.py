"""run(topk_ids: int32[T, 8], block_size: int) -> (slots: int32[L], owners: int32[B], int32[1])

The contract of vLLM's moe_align_block_size, at 384 experts. block_size is 16, 32, 64 or 128.
`slots` lists the flat indices of topk_ids by expert, each expert's padded with 8T to whole blocks.
`owners` has each block's expert, and the last output counts the slots in use.
The last rows may be padding. All their ids are -1, and they get no slot.
Any order within an expert's blocks is right, and whatever lies past the count is ignored.
"""

from typing import Any

import torch

from farm.regions.moe_dispatch_384expert.reference import reference
from farm.tasks.info import OWN
from farm.tasks.inputs import draws, rare
from farm.tasks.operands import Operand
from farm.tasks.region import TOKENS, Region, Work
from farm.tasks.task import Outputs


def arguments(tokens: int, block_size: int, pattern: str = OWN) -> list[Any]:
    is_padded = pattern in (draws.PADDING_ROWS, rare.ONLY_PADDING)
    topk_ids = draws.routing("skewed routing" if is_padded else pattern, tokens, 384, 8)
    if is_padded:
        topk_ids[rare.live_rows(tokens) if pattern == draws.PADDING_ROWS else 0 :] = -1
    return [topk_ids, block_size]


def canonical(arguments: list[Any], got: Outputs, ref: Outputs) -> Outputs:
    """Each expert's slots in ascending order, as the reference has them."""
    (slots, owners, count), (ref_slots, ref_owners, ref_count) = got, ref
    used, block_size = int(ref_count), arguments[1]
    blocks = used // block_size
    experts = ref_owners[:blocks].repeat_interleave(block_size).long()
    order = (experts * 2**32 + slots[:used]).argsort()
    return [
        torch.cat([slots[order], ref_slots[used:]]),
        torch.cat([owners[:blocks], ref_owners[blocks:]]),
        count,
    ]


REGION = Region(
    reference=reference,
    axes={
        "tokens": TOKENS,
        "block_size": (16, 32, 64, 128),
    },
    inputs={
        "topk_ids": Operand("int32", "tokens, 8", values=(-1, 383)),
    },
    outputs=[Operand("int32", "?"), Operand("int32", "?"), Operand("int32", "1")],
    arguments=arguments,
    work=lambda topk_ids, _: Work(flops=0, read_bytes=topk_ids.nbytes),
    patterns=[*draws.ROUTINGS, draws.REPEATED, draws.PADDING_ROWS, rare.ONLY_PADDING],
    canonical=canonical,
    timed={"cuda": (64,), "cpu": (64,)},
    checked={
        "cuda": [(3, 16), (33, 32), (47, 16), (49, 32), (129, 16), (1027, 128), (8195, 64)],
        "cpu": [(3, 16), (7, 128), (49, 32), (129, 16)],
    },
)
