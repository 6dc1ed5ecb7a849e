import torch


def dequantised(pairs: torch.Tensor, scales: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=dtype, device=pairs.device)
    values = torch.cat([sizes, -sizes])[torch.stack([pairs & 15, pairs >> 4], -1).int()]
    tiles = scales.to(dtype).view(-1, scales.shape[1] // 4, 32, 4, 4)
    by_row = tiles.transpose(1, 3).reshape(scales.shape)[: len(pairs)]
    return values.view(len(pairs), -1, 16).mul_(by_row[..., None]).flatten(1)


def reference(
    a: torch.Tensor,
    b: torch.Tensor,
    a_scale: torch.Tensor,
    b_scale: torch.Tensor,
    alpha: torch.Tensor,
) -> torch.Tensor:
    left = dequantised(a, a_scale, alpha.dtype)
    parts = zip(b.split(4096), b_scale.split(4096), strict=True)  # To bound the memory.
    product = torch.cat([left @ dequantised(*part, alpha.dtype).T for part in parts], 1) * alpha
    return product if alpha.dtype == torch.float64 else product.bfloat16()
