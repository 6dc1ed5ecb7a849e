"""Between tensors, their specs, and the nested arguments that hold them."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from farm.tasks.facts import Shape, TensorSpec


def spec_of(tensor: torch.Tensor, *, strided: bool = False) -> TensorSpec:
    """A transposed tensor keeps its strides. Unless `strided`, gaps and overlaps become dense."""
    stride = (tensor if strided else torch.empty_like(tensor, device="meta")).stride()
    dtype = str(tensor.dtype).removeprefix("torch.")
    return TensorSpec(tuple(tensor.shape), stride, dtype, tensor.element_size())


def dtype_of(spec: TensorSpec) -> torch.dtype:
    return getattr(torch, spec.dtype)


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def map_tensors(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, function, tree)


def map_unkept(
    function: Callable[[torch.Tensor], Any], arguments: list[Any], shape: Shape
) -> list[Any]:
    return [a if n in shape.kept else map_tensors(function, a) for n, a in enumerate(arguments)]


def map_specs(function: Callable[[TensorSpec], Any], tree: Any) -> Any:
    return pytree.tree_map_only(TensorSpec, function, tree)


def raw_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().contiguous().view(-1).view(torch.uint8)


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    if a.nbytes != b.nbytes:
        return False
    word = {1: torch.uint8, 2: torch.int16}.get(min(a.itemsize, b.itemsize), torch.int32)
    return torch.equal(raw_bytes(a).view(word), raw_bytes(b).view(word).to(a.device))


def storage_slice(
    buffer: torch.Tensor, start: int, spec: TensorSpec, nbytes: int | None = None
) -> torch.Tensor:
    """A tensor inside `buffer` that looks like an allocation of its own, at storage offset 0."""
    storage = buffer.untyped_storage()[start : start + (nbytes or spec.span)]
    tensor = torch.empty(0, dtype=dtype_of(spec), device=buffer.device)
    return tensor.set_(storage, 0, spec.shape, spec.stride)
