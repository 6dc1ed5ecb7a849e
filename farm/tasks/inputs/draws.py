"""Inputs that several regions share: activations, routings, paged sequences and FP8 matrices.

A region's own routing and lengths are shuffled anew on each draw, and always the same work.
"""

from functools import cache

import torch
from torch import Tensor

from farm.tasks.info import OWN

# How much more the experts differ in popularity than the tokens do in taste.
ROUTINGS = {"random routing": 0, "skewed routing": 2, "same experts": 10_000}
LENGTHS = ("random lengths", "short", "page edges", "full")
FP8_BLOCK = 128
_FP8_SPREAD = 100


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def activations(tokens: int, width: int) -> Tensor:
    return torch.randn(tokens, width).bfloat16()


def norm_weight(width: int) -> Tensor:
    return (1 + 0.3 * torch.randn(width)).bfloat16()


def fp8(*shape: int) -> Tensor:
    return normal(*shape).mul_(_FP8_SPREAD).clamp_(-448, 448).to(torch.float8_e4m3fn)


def fp8_scales(*shape: int, size: float = 1.0) -> Tensor:
    """They bring `fp8` values to about that size, and differ, so that a wrong index shows."""
    return 2 ** torch.empty(shape).uniform_(-1, 1) * size / _FP8_SPREAD


def routing(pattern: str, tokens: int, experts: int, top_k: int) -> Tensor:
    """Each token's experts, which all differ."""
    if pattern == OWN:
        choices = _even_routing(tokens, experts, top_k)[torch.randperm(tokens, device="cpu")]
        return torch.randperm(experts)[choices].int()
    liking = torch.randn(experts) * ROUTINGS[pattern] + torch.randn(tokens, experts)
    return liking.topk(top_k).indices.int()


@cache
def _even_routing(tokens: int, experts: int, top_k: int) -> Tensor:
    generator = torch.Generator("cpu").manual_seed(0)
    return torch.rand(tokens, experts, generator=generator, device="cpu").topk(top_k).indices


def routing_weights(tokens: int, top_k: int) -> Tensor:
    return torch.randn(tokens, top_k).softmax(-1)


def page_table(sequences: int, page: int, context: int) -> Tensor:
    """Every page of the cache, shuffled."""
    return torch.randperm(sequences * (context // page)).view(sequences, -1).int()


def lengths(pattern: str, sequences: int, page: int, context: int) -> Tensor:
    edges = page * torch.randint(context // page + 1, (sequences,))
    drawn = {
        OWN: (2 * torch.randperm(sequences) + 1) * context // (2 * sequences) + 1,
        "random lengths": torch.randint(1, context + 1, (sequences,)),
        "short": torch.randint(1, 4, (sequences,)),
        "page edges": edges + torch.randint(-1, 2, (sequences,)),
        "full": torch.full((sequences,), context),
    }
    return drawn[pattern].clamp(1, context).int()
