import torch


def wide(x: torch.Tensor) -> torch.Tensor:
    """In the precision that a reference accumulates in."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
