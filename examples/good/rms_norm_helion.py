"""One program for each row. Its shapes are not static, so that few builds serve them all."""

import helion
import helion.language as hl
import torch

TARGET_REGION = "rms_norm"
CONFIG = helion.Config(block_sizes=[1], reduction_loops=[4096], num_warps=8)


@helion.kernel(config=CONFIG, static_shapes=False)
def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        values = x[rows, :].to(torch.float32)
        scale = torch.rsqrt(torch.mean(values * values, dim=-1, keepdim=True) + eps)
        out[rows, :] = (values * scale * weight[None, :].to(torch.float32)).to(out.dtype)
    return out


def run(x, weight, eps):
    return rms_norm(x, weight, eps)
