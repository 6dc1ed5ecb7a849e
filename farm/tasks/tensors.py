"""Between tensors, their specs, and the nested arguments that hold them."""

import pickle
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, Generic, TypeVar

import torch
from torch.utils import _pytree as pytree

from farm.tasks.formats import format_of
from farm.tasks.info import Case, Shape, TensorSpec

T = TypeVar("T")


def spec_of(tensor: torch.Tensor, *, strided: bool = False) -> TensorSpec:
    """A transposed tensor keeps its strides. Unless `strided`, gaps and overlaps become dense."""
    stride = (tensor if strided else torch.empty_like(tensor, device="meta")).stride()
    dtype = str(tensor.dtype).removeprefix("torch.")
    return TensorSpec(tuple(tensor.shape), stride, dtype, tensor.element_size())


def axis_order(tensor: torch.Tensor) -> list[int]:
    """In memory, from the outermost."""
    return sorted(range(tensor.dim()), key=tensor.stride, reverse=True)


def dtype_of(spec: TensorSpec) -> torch.dtype:
    return getattr(torch, spec.dtype)


def leaves_in(kind: type[T], tree: Any) -> list[T]:
    """Most trees are plain lists, over which pytree takes longer than a small kernel."""
    if isinstance(tree, kind):
        return [tree]
    if type(tree) in (list, tuple):
        return [leaf for branch in tree for leaf in leaves_in(kind, branch)]
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, kind)]


def map_leaves(kind: type[T], function: Callable[[T], Any], tree: Any) -> Any:
    if isinstance(tree, kind):
        return function(tree)
    if type(tree) in (list, tuple):
        return type(tree)([map_leaves(kind, function, branch) for branch in tree])
    return pytree.tree_map_only(kind, function, tree)


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return leaves_in(torch.Tensor, tree)


def bytes_in(tree: Any) -> int:
    return sum(tensor.nbytes for tensor in tensors_in(tree))


def dense_in(tree: Any) -> list[torch.Tensor]:
    """The strided tensors. A tensor descriptor has its own as `base`."""
    tensors = tensors_in([getattr(leaf, "base", leaf) for leaf in pytree.tree_leaves(tree)])
    return [tensor for tensor in tensors if tensor.layout == torch.strided]


def storages_in(tree: Any) -> list[torch.UntypedStorage]:
    return [tensor.untyped_storage() for tensor in dense_in(tree)]


def map_tensors(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    return map_leaves(torch.Tensor, function, tree)


def map_unkept(
    function: Callable[[torch.Tensor], Any], arguments: list[Any], shape: Shape
) -> list[Any]:
    return [a if n in shape.kept else map_tensors(function, a) for n, a in enumerate(arguments)]


def map_specs(function: Callable[[TensorSpec], Any], tree: Any) -> Any:
    return map_leaves(TensorSpec, function, tree)


def case_of(shape: Shape, arguments: list[Any], outputs: list[torch.Tensor]) -> Case:
    """With none of the figures that take further work."""
    specs = map_tensors(partial(spec_of, strided=shape.strided), arguments)
    inputs, written = leaves_in(TensorSpec, specs), list(map(spec_of, outputs))
    return Case(shape, pickle.dumps(specs), inputs, written, [0.0] * len(outputs), 0, 0)


def lengthened(case: Case, tables: Collection[int], rows: int) -> Case:
    """With so many more rows in those of its inputs."""
    inputs = [s.longer_by(rows) if n in tables else s for n, s in enumerate(case.inputs)]
    specs = iter(inputs)
    arguments = map_specs(lambda _: next(specs), pickle.loads(case.arguments))
    return replace(case, inputs=inputs, arguments=pickle.dumps(arguments))


def alike(made: torch.Tensor, output: torch.Tensor) -> bool:
    if made.numel() != output.numel():
        return False
    output = computable(output).flatten()
    made = computable(made).to(output.device, output.dtype).flatten()
    if not output.is_floating_point():
        return torch.equal(made, output)
    made, output = made.float(), output.float()
    typical = output.nan_to_num(0, 0, 0).abs().mean().item()
    return torch.allclose(made, output, rtol=1e-6, atol=1e-6 * typical, equal_nan=True)


def raw_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().contiguous().view(-1).view(torch.uint8)


def computable(tensor: torch.Tensor) -> torch.Tensor:
    """FP4 and its like as bytes, since torch has next to no ops for them."""
    return tensor.view(torch.uint8) if format_of(tensor.dtype).packing else tensor


def address_of(tensor: torch.Tensor) -> int:
    """Of its storage, which its views share."""
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0


def is_constant(tensor: torch.Tensor) -> bool:
    elements = raw_bytes(tensor).view(-1, tensor.itemsize)
    return torch.equal(elements, elements[:1].expand_as(elements))


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.nbytes == b.nbytes and torch.equal(*_as_words(a, b))


def bits_differ(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Of two tensors of one size, without waiting for the device."""
    return torch.ne(*_as_words(a, b)).any()


def _as_words(a: torch.Tensor, b: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    word = {1: torch.uint8, 2: torch.int16}.get(min(a.itemsize, b.itemsize), torch.int32)
    return raw_bytes(a).view(word), raw_bytes(b).view(word).to(a.device)


class Flags(Generic[T]):
    """Named conditions on a device. Reading them waits once, as a shared GPU takes turns."""

    def __init__(self, flags: list[tuple[T, torch.Tensor]]) -> None:
        device = next((flag.device for _, flag in flags if flag.is_cuda), "cpu")
        self._names = [name for name, _ in flags]
        values = [flag.to(device) for _, flag in flags]
        self._values = torch.stack(values) if values else torch.empty(0, device="cpu")

    def first_set(self) -> T | None:
        return next(compress(self._names, self._values.tolist()), None)


def storage_slice(
    buffer: torch.Tensor, start: int, spec: TensorSpec, nbytes: int | None = None
) -> torch.Tensor:
    """A tensor inside `buffer` that looks like an allocation of its own, at storage offset 0."""
    storage = buffer.untyped_storage()[start : start + (nbytes or spec.span)]
    tensor = torch.empty(0, dtype=dtype_of(spec), device=buffer.device)
    return tensor.set_(storage, 0, spec.shape, spec.stride)
