import torch


def reference(
    x: torch.Tensor,
    w13: torch.Tensor,
    w2: torch.Tensor,
    w13_scale: torch.Tensor,
    w2_scale: torch.Tensor,
    topk_weights: torch.Tensor,
    topk_ids: torch.Tensor,
) -> torch.Tensor:
    def product(rows: torch.Tensor, weight: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        groups = rows.to(scale.dtype).view(len(rows), -1, 128)
        if rows.dtype != torch.float64:
            step = groups.abs().amax(-1, keepdim=True).clamp(min=1e-10) / 448
            groups = (groups / step).clamp(-448, 448).to(torch.float8_e4m3fn).float() * step
        blocks = weight.to(scale.dtype).view(len(scale), 128, -1, 128) * scale[:, None, :, None]
        return (groups.flatten(1) @ blocks.view(weight.shape).T).to(rows.dtype)

    parts = x.new_zeros(*topk_ids.shape, x.shape[1])
    ids, order = topk_ids.flatten().sort()
    experts, counts = (found.tolist() for found in ids.unique_consecutive(return_counts=True))
    pairs = torch.stack(torch.unravel_index(order, topk_ids.shape)).split(counts, 1)
    for expert, (tokens, ranks) in zip(experts, pairs, strict=True):
        if expert < 0:  # Padding.
            continue
        gate, up = product(x[tokens], w13[expert], w13_scale[expert]).chunk(2, -1)
        activated = torch.nn.functional.silu(gate) * up
        parts[tokens, ranks] = product(activated, w2[expert], w2_scale[expert])
    return (parts * topk_weights[..., None]).to(x.dtype).sum(1)
