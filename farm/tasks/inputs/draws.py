"""Inputs that several regions share: activations, routings, paged sequences and FP8 matrices.

A region's own routing and lengths are shuffled anew on each draw, and always the same work.
"""

from functools import lru_cache

import torch
from torch import Tensor

from farm.tasks.info import OWN

# How much more the experts differ in popularity than the tokens do in taste.
ROUTINGS = {"random routing": 0, "skewed routing": 2, "same experts": 10_000}
REPEATED, PADDING_ROWS, SHARED_PAGES = "repeated experts", "padding rows", "shared pages"
LENGTHS = ("random lengths", "short", "page edges", "full", SHARED_PAGES)
TOKEN_SCALES = "token scales"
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


def token_scales(pattern: str, tokens: int) -> Tensor:
    """Factors for `fp8_scales`, which are how FP8 activations get large and small."""
    exponents = torch.linspace(40, -40, tokens)[torch.randperm(tokens)]
    return 2**exponents if pattern == TOKEN_SCALES else torch.ones(tokens)


def routing(pattern: str, tokens: int, experts: int, top_k: int) -> Tensor:
    """Each token's experts. They repeat only in that pattern, as after a router's NaN."""
    if pattern == REPEATED:
        kinds = torch.arange(tokens)[:, None] % top_k + 1
        return torch.randint(experts, (tokens, top_k)).gather(1, torch.arange(top_k) % kinds).int()
    if pattern == OWN:
        choices = _even_routing(tokens, experts, top_k)[torch.randperm(tokens, device="cpu")]
        return torch.randperm(experts)[choices].int()
    liking = torch.randn(experts) * ROUTINGS[pattern] + torch.randn(tokens, experts)
    return liking.topk(top_k).indices.int()


@lru_cache(32)
def _even_routing(tokens: int, experts: int, top_k: int) -> Tensor:
    generator = torch.Generator("cpu").manual_seed(0)
    return torch.rand(tokens, experts, generator=generator, device="cpu").topk(top_k).indices


def routing_weights(tokens: int, top_k: int) -> Tensor:
    return torch.randn(tokens, top_k).softmax(-1)


def page_table(pattern: str, sequences: int, page: int, context: int) -> Tensor:
    """Every page of the cache, shuffled. A cached prefix makes sequences share pages."""
    table = torch.randperm(sequences * (pages := context // page)).view(sequences, -1).int()
    if pattern == SHARED_PAGES:
        return table.where(torch.arange(pages) > torch.randint(pages, (sequences, 1)), table[0])
    return table


def poison_cache(cache: Tensor, table: Tensor, lengths: Tensor) -> None:
    """Puts NaN in every slot that no sequence has reached, as vLLM clears no freed page.

    Page 0 becomes one of the unused. Every other sequence then names it past its end, as vLLM's
    tables do, which leaves pages that no table names.
    """
    page = cache.shape[1]
    places = torch.arange(table.shape[1] * page, device=table.device).view(-1, page)
    reached = places < lengths[:, None, None]
    unused = ~reached[..., 0]
    spare = table.flatten()[unused.flatten().int().argmax()]
    table.copy_(torch.where(table == 0, spare, table.where(table != spare, 0)))
    seen = reached.new_zeros(cache.shape[:2])
    seen[table] = reached
    cache.flatten(2).masked_fill_(~seen[..., None], torch.nan)
    table[::2].masked_fill_(unused[::2], 0)


def lengths(pattern: str, sequences: int, page: int, context: int) -> Tensor:
    any_lengths = torch.randint(1, context + 1, (sequences,))
    edges = page * torch.randint(context // page + 1, (sequences,))
    drawn = {
        OWN: (2 * torch.randperm(sequences) + 1) * context // (2 * sequences) + 1,
        "random lengths": any_lengths.where(torch.randperm(sequences) > 0, context),
        SHARED_PAGES: any_lengths,
        "short": torch.randint(1, 4, (sequences,)),
        "page edges": edges + torch.randint(-1, 2, (sequences,)),
        "full": torch.full((sequences,), context),
    }
    return drawn[pattern].clamp(1, context).int()
