"""run(logits: float32[T, V], top_k: int32[T], top_p: float32[T]) -> int64[T]

Of each row, keep the top_k largest logits. Of those, keep the fewest largest whose share of their
softmax reaches top_p. Pick one of these by its softmax. A cut may keep any of equal logits.
top_k is 1 to V, and top_p is above 0 and at most 1. Logits may be -inf, but for one in each row.
Every call and row needs new random numbers: take a seed from torch's generator, on the GPU.
V is 16 to 524288. Inputs are contiguous, and the kernel may overwrite the logits.
"""

from typing import Any

import torch

from farm.regions.top_k_top_p_sampling.reference import reference
from farm.tasks.info import OWN
from farm.tasks.operands import Operand
from farm.tasks.region import TOKENS, Region

MIXED, MASKED, ROUNDED = "mixed requests", "masked logits", "bfloat16 logits"


def arguments(tokens: int, vocabulary: int, pattern: str = OWN) -> list[Any]:
    logits = 3 * torch.randn(tokens, vocabulary)
    top_k, top_p = torch.full((tokens,), min(50, vocabulary // 2)), torch.full((tokens,), 0.9)
    if pattern != OWN:
        has_k, has_p = torch.rand(2, tokens) < 0.7
        top_k = (vocabulary ** torch.rand(tokens) ** 2).where(has_k, vocabulary)
        top_p = (1 - torch.rand(tokens) ** 2).clamp(min=0.01).where(has_p, 1)
    if pattern == MASKED:
        logits.masked_fill_(torch.rand_like(logits) > torch.rand(tokens, 1) ** 4, -torch.inf)
        forced = torch.where(torch.rand(tokens, 1) < 0.2, 1e6, 0.0)
        logits.scatter_(1, torch.randint(vocabulary, (tokens, 1)), forced)
    if pattern == ROUNDED:  # With one cut, as the number of ties that top-k keeps would move top-p.
        logits, top_p = logits.bfloat16().float(), top_p.where(top_k == vocabulary, 1)
    return [logits, top_k.int(), top_p]


REGION = Region(
    reference=reference,
    axes={"tokens": TOKENS, "vocabulary": range(16, 2**19 + 1)},
    inputs={
        "logits": Operand("float32", "tokens, vocabulary", in_place=True),
        "top_k": Operand("int32", "tokens", values=(1, "vocabulary")),
        "top_p": Operand("float32", "tokens", kept=True),
    },
    outputs=[Operand("int64", "tokens", values=(0, "vocabulary - 1"))],
    arguments=arguments,
    flops_per_input=1,
    served=lambda model: (model.vocab_size,),
    usual={"vocabulary": (32000, 50257, 128256, 129280, 151936, 163840, 201088, 262144)},
    decodes=True,
    patterns=[MIXED, MASKED, ROUNDED],
    without_families=["ties"],
    timed={"cuda": (128256,), "cpu": (64,)},  # Llama 3's.
    checked={
        "cuda": [(3, 262144), (33, 151936), (129, 50257), (257, 32000), (1027, 4099), (4099, 100)],
        "cpu": [(3, 5000), (129, 100), (16, 17)],
    },
)
