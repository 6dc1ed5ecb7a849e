import torch


def reference(x: torch.Tensor, w13: torch.Tensor, w2: torch.Tensor) -> torch.Tensor:
    gate, up = (x @ w13.to(x.dtype).T).chunk(2, -1)
    return (torch.nn.functional.silu(gate) * up) @ w2.to(x.dtype).T
