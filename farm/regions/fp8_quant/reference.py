import torch

from farm.tasks.wide import wide


def reference(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    y = wide(x)
    scale = (y.abs().amax(-1, keepdim=True) / 448).clamp(min=1 / (448 * 512))
    q = (y / scale).clamp(-448, 448)
    return q if x.dtype == torch.float64 else q.to(torch.float8_e4m3fn), scale
