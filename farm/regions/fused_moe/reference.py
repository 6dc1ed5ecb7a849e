import torch


def reference(
    x: torch.Tensor,
    w13: torch.Tensor,
    w2: torch.Tensor,
    topk_weights: torch.Tensor,
    topk_ids: torch.Tensor,
) -> torch.Tensor:
    parts = x.new_zeros(*topk_ids.shape, x.shape[1])
    ids, order = topk_ids.flatten().sort()
    experts, counts = (found.tolist() for found in ids.unique_consecutive(return_counts=True))
    pairs = torch.stack(torch.unravel_index(order, topk_ids.shape)).split(counts, 1)
    for expert, (tokens, ranks) in zip(experts, pairs, strict=True):
        if expert < 0:  # Padding.
            continue
        gate, up = (x[tokens] @ w13[expert].to(x.dtype).T).chunk(2, -1)
        parts[tokens, ranks] = (torch.nn.functional.silu(gate) * up) @ w2[expert].to(x.dtype).T
    return (parts * topk_weights[..., None]).to(x.dtype).sum(1)
