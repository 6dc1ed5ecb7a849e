import torch


def dequantised(b: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """The weights as [K, N]."""
    pairs = b.contiguous().view(torch.uint8)
    codes = torch.stack([pairs & 15, pairs >> 4], -1).view(len(b), -1, 8, 4, 4, 2, 2, 2)
    codes = codes.permute(0, 7, 3, 5, 1, 4, 6, 2).reshape(len(scales), -1, scales.shape[1])
    scales = scales.unflatten(1, (-1, 8, 8)).mT.flatten(1)
    return codes.to(scales.dtype).sub_(8).mul_(scales[:, None]).flatten(0, 1)


def reference(x: torch.Tensor, b: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    parts = zip(b.split(2 * 4096, 1), scales.split(4096, 1), strict=True)  # To bound the memory.
    return torch.cat([x @ dequantised(*part) for part in parts], 1)
