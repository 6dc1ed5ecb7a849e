import torch

from farm.tasks.wide import wide


def reference(
    q: torch.Tensor,
    cache: torch.Tensor,
    table: torch.Tensor,
    starts: torch.Tensor,
    lengths: torch.Tensor,
    chunk: int,
    scale: float,
) -> torch.Tensor:
    slots = cache[table].flatten(1, 2).transpose(1, 2)
    places, counts = torch.arange(slots.shape[2], device=q.device), starts.diff()[:, None]
    # They may hold NaN, which a weight of 0 would not remove.
    slots.masked_fill_(places[:, None] >= lengths[:, None, None, None], 0)
    keys, values = wide(slots[..., : q.shape[2]]), slots[..., q.shape[2] :]
    tokens, group = len(q), q.shape[1] // cache.shape[2]
    out = q.new_empty(tokens + 1, *q.shape[1:])  # The last row takes what no query asks for.
    at_once = max(1, 2**26 // (len(table) * q.shape[1] * len(places)))
    for steps in torch.arange(min(chunk, tokens), device=q.device).split(at_once):
        rows = (starts[:-1, None] + steps).where(steps < counts, tokens)
        queries = wide(q[rows.clamp(max=tokens - 1)]).unflatten(2, (-1, group)).transpose(1, 2)
        scores = (queries.flatten(2, 3) @ keys.mT * scale).unflatten(2, (-1, group))
        unseen = places > (lengths[:, None] - counts + steps)[:, None, :, None, None]
        weights = scores.masked_fill_(unseen, -torch.inf).softmax(-1).to(q.dtype)
        attended = (weights.flatten(2, 3) @ values).unflatten(2, (-1, group))
        out[rows] = attended.transpose(1, 2).flatten(2, 3)
    return out[:tokens]
