import torch


def reference(logits: torch.Tensor, top_k: torch.Tensor, top_p: torch.Tensor) -> torch.Tensor:
    ordered, order = logits.sort(descending=True)
    is_out = torch.arange(logits.shape[1], device=logits.device) >= top_k[:, None]
    weights = ordered.masked_fill_(is_out, -torch.inf).softmax(-1)
    is_out |= (weights.cumsum(-1).sub_(weights) >= top_p[:, None]) & (top_p[:, None] < 1)
    logits.masked_fill_(is_out.scatter(1, order, is_out), -torch.inf)
    return logits.softmax(-1).nan_to_num_(1).multinomial(1)[:, 0]
