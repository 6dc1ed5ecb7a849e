import torch


def reference(topk_ids: torch.Tensor, block_size: int) -> tuple[torch.Tensor, ...]:
    total = topk_ids.numel()
    length = total + min(total, 384) * (block_size - 1)
    experts, order = topk_ids.flatten().sort(stable=True)
    experts, order = experts[experts >= 0], order[experts >= 0]  # The rest is padding.
    counts = experts.bincount(minlength=384)
    padding = -counts % block_size
    slots = topk_ids.new_full((length,), total)
    places = torch.arange(len(order), device=order.device) + (padding.cumsum(0) - padding)[experts]
    slots[places] = order.int()
    in_use = torch.repeat_interleave((counts + padding) // block_size)
    owners = topk_ids.new_full((-(-length // block_size),), -1)
    owners[: len(in_use)] = in_use
    return slots, owners, topk_ids.new_full((1,), len(in_use) * block_size)
