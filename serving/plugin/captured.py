"""The hook of a region that `farm capture` wrote."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import calls, modules, paged

Layout = tuple[torch.dtype, tuple[int, ...], tuple[int, ...]]  # With the shape and the strides.


def _laid_out(tensor: Tensor, layout: Layout) -> Tensor:
    """A compiled model may choose other strides than those that L2 has checked."""
    _, shape, strides = layout
    axes = zip(shape, strides, tensor.stride(), strict=True)
    if all(wanted == stride for size, wanted, stride in axes if size > 1):
        return tensor
    return tensor.new_empty_strided(shape, strides).copy_(tensor)


def _run(*arguments: Tensor) -> list[Tensor]:
    result = (calls.run if calls.supports(*arguments) else calls.reference)(*arguments)
    return list(result) if isinstance(result, tuple | list) else [result]


@dataclass(frozen=True, kw_only=True)
class Hook:
    paths: Collection[str]
    description: str  # Each module's `repr`. Another model's module of that path is left alone.
    tensors: Callable[..., list[Tensor]]  # Given the module and the call's arguments.
    result: Callable[..., Any]  # Given the region's outputs, and then the same.
    tokens: Callable[[list[Tensor]], int]
    inputs: Callable[[int], list[Layout]]  # Given the tokens.
    outputs: Callable[[int], list[Layout]]
    page: int | None = None  # Of the cache, if the module holds an attention layer.

    def install(self) -> None:
        if self.page:
            paged.watch()
            region = paged.custom_op(self._call_with_cache)
        else:
            region = calls.custom_op("(Tensor[] tensors) -> Tensor[]", self._call, self._empty)

        def hook(path: str, module: Any) -> None:
            if path in self.paths and repr(module) == self.description:
                layer = paged.layer_in(module) if self.page else None
                if layer or not self.page:
                    modules.replace_forward(module, self._forward(region, layer))

        modules.after_load(hook)

    def _forward(self, region: Any, layer: str | None) -> Callable[..., Any]:
        def forward(shipped: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
            if not self._fit(tensors := self.tensors(module, *args, **kwargs)):
                return shipped(*args, **kwargs)
            if layer:
                region(tensors, outputs := self._empty(tensors), layer)
            else:
                outputs = region(tensors)
            return self.result(outputs, module, *args, **kwargs)

        return forward

    def _fit(self, tensors: list[Tensor]) -> bool:
        """By the sizes that do not follow the tokens, as torch.compile leaves the others open."""
        for tensor, (dtype, one, _), (_, two, _) in zip(
            tensors, self.inputs(1), self.inputs(2), strict=True
        ):
            if tensor.dtype != dtype or tensor.dim() != len(one):
                return False
            for axis, size in enumerate(one):
                if size == two[axis] and tensor.shape[axis] != size:
                    return False
        return True

    def _empty(self, tensors: list[Tensor]) -> list[Tensor]:
        layouts = self.outputs(self.tokens(tensors))
        return [tensors[0].new_empty(shape, dtype=dtype) for dtype, shape, _ in layouts]

    def _arguments(self, tensors: list[Tensor]) -> list[Tensor]:
        return list(map(_laid_out, tensors, self.inputs(self.tokens(tensors))))

    def _call(self, tensors: list[Tensor]) -> list[Tensor]:
        return [output.contiguous() for output in _run(*self._arguments(tensors))]

    def _call_with_cache(self, tensors: list[Tensor], outputs: list[Tensor], layer: str) -> None:
        if not (step := paged.step_of(layer, self.tokens(tensors))):
            torch._foreach_zero_(outputs)
            return
        if step.cache.shape[2] != self.page:
            raise ValueError(f"{__package__} needs a KV cache with a block size of {self.page}")
        *results, _ = _run(*self._arguments(tensors), *step)
        for output, result in zip(outputs, results, strict=True):
            output.copy_(result)
