"""An engine's step as an attention layer meets it: a paged cache, and the requests that use it."""

import torch
from torch import Tensor

from farm.tasks.info import OWN
from farm.tasks.inputs.draws import lengths, page_table

STALE, MIXED, PADDED = "stale slots", "prompts among decodes", "padded batch"
STEPS = (STALE, "short", "page edges", "full", PADDED)


def _token_counts(pattern: str, tokens: int, requests: int, context: int) -> Tensor:
    counts = (tokens + torch.arange(requests)) // requests
    if pattern == MIXED:
        givers, takers = counts[: requests // 2], counts[(requests + 1) // 2 :]
        moved = torch.minimum(givers - 1, context - takers)
        givers -= moved
        takers += moved
        return counts[torch.randperm(requests)]
    if pattern == PADDED:
        counts[requests - requests // 3 :] = 0
    return counts


def paged_step(
    pattern: str, cache: Tensor, tokens: int, requests: int, context: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The slots, table, starts and lengths of a step over a cache of [pages, KV heads, page, :].

    As in vLLM, no request has page 0, and a slot that no request has reached may hold NaN.
    """
    page, counts = cache.shape[2], _token_counts(pattern, tokens, requests, context)
    spread = "random lengths" if pattern in (STALE, MIXED, PADDED) else pattern
    ends = torch.maximum(lengths(spread, requests, page, context), counts) * (counts > 0)
    table, places = page_table(OWN, requests, page, context) + 1, torch.arange(context)
    every_slot = table[:, places // page].long() * page + places % page
    earlier = places < (ends - counts)[:, None]
    if pattern == STALE:
        is_stale = torch.ones(len(cache) * page, dtype=torch.bool)
        is_stale[every_slot[earlier]] = False
        cache.masked_fill_(is_stale.view(-1, 1, page, 1), torch.nan)
    table[::2].masked_fill_(places[::page] >= ends[::2, None], 0)
    written = every_slot[~earlier & (places < ends[:, None])]
    slots = torch.cat([written, torch.full((tokens - len(written),), -1)])
    return slots, table, torch.cat([counts.new_zeros(1), counts.cumsum(0)]).int(), ends.int()
