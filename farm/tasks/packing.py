"""Values of four bits, two to a byte with the low bits first, and the scales of their blocks."""

from collections.abc import Callable

import torch
from torch import Tensor

from farm.tasks.formats import Packing
from farm.tasks.tensors import raw_bytes

_FP4_SIZES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def steps_of(tensor: Tensor, packing: Packing) -> Tensor:
    """Each value's place among those of its format, so that neighbours differ by 1."""
    codes = raw_bytes(tensor).view(*tensor.shape[:-1], -1).short()
    if packing == "e8m0":
        return codes
    if packing == "fp8":
        return (codes & 127).where(codes < 128, 128 - codes)
    codes = torch.stack([codes & 15, codes >> 4], -1).flatten(-2)
    if packing == "uint4":
        return codes - 8
    return codes.where(codes < 8, 8 - codes if packing == "fp4" else codes - 16)


def unpacked(tensor: Tensor, packing: Packing) -> Tensor:
    """Four-bit values in float32. Those of "uint4" are less by 8."""
    steps = steps_of(tensor, packing)
    if packing != "fp4":
        return steps.float()
    return torch.tensor(_FP4_SIZES, device=steps.device)[steps.abs().int()].copysign_(steps)


def packed(values: Tensor, packing: Packing) -> Tensor:
    """The nearest of the format's values, as bytes."""
    if packing == "fp4":
        sizes = torch.tensor(_FP4_SIZES, device=values.device)
        between = (sizes[1:] + sizes[:-1]) / 2
        codes = torch.bucketize(values.abs().contiguous(), between).byte() + 8 * values.signbit()
    else:
        codes = (values.round().clamp_(-8, 7).char() + 8 * (packing == "uint4")) & 15
    return codes[..., ::2].byte() | codes[..., 1::2].byte() << 4


def repacked(tensor: Tensor, packing: Packing, change: Callable[[Tensor], Tensor]) -> Tensor:
    if packing in ("e8m0", "fp8"):
        return tensor
    codes = packed(change(unpacked(tensor, packing)), packing)
    return torch.empty_like(tensor).copy_(codes.view(tensor.dtype).view(tensor.shape))


def scales_among(tensors: list[Tensor]) -> set[int]:
    """The ids of FP4's block scales. They are FP8, and tensor cores ignore their sign."""
    if not any(tensor.dtype == torch.float4_e2m1fn_x2 for tensor in tensors):
        return set()
    fp8 = (tensor for tensor in tensors if tensor.dtype == torch.float8_e4m3fn)
    return {id(tensor) for tensor in fp8 if not tensor.float().signbit().any()}
