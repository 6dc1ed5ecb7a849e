"""Watching and changing a reference's arithmetic, op by op."""

import re
from typing import Any
from weakref import WeakSet

import torch

from farm.tasks.dispatch import OpMode, named_arguments, op_name
from farm.tasks.formats import format_of
from farm.tasks.tensors import storages_in, tensors_in

# Each product's operands, by position.
_OPERANDS = {
    **dict.fromkeys(["mm", "bmm", "mv", "dot", "convolution"], (0, 1)),
    **dict.fromkeys(["addmm", "baddbmm", "addbmm", "addmv"], (1, 2)),
}
_LINEAR = {
    "_to_copy", "clone", "copy", "cat", "stack", "add", "sub", "neg", "mul", "div", "sum", "cumsum",
    "tril", "triu", "masked_fill", "where",
}  # fmt: skip
_MAY_OVERFLOW = {"exp", "exp2", "expm1", "pow", "mul", "prod", "cumprod", "sum", *_OPERANDS}

_SOFTMAXES = {"_softmax", "_safe_softmax", "_log_softmax", "logsumexp", "logcumsumexp", "exp"}
_ATTENTION = re.compile(r"_scaled_dot_product_\w+")
_LARGEST_SCORE = 2**24  # Where float32's steps reach 1, and `exp` of a rounding error is large.


def truncated_to_tf32(tensor: torch.Tensor) -> torch.Tensor:
    """As tensor cores read float32: they drop the low 13 bits."""
    if tensor.dtype != torch.float32:
        return tensor.clone()
    return (tensor.view(torch.int32) & -(2**13)).view(torch.float32)


class TensorCores(OpMode):
    """Narrows the float32 operands of each matrix product, as feeding tensor cores requires.

    A kernel rounds them to `dtype`, which adds noise, or has them truncated to TF32, which adds
    bias. This does both. A `scale` that is no power of 2 gives another sample of the noise. With
    `exact_too` it also moves operands that `dtype` holds exactly, which stands for taking the
    products in another order.
    """

    def __init__(self, dtype: torch.dtype, scale: float, *, exact_too: bool) -> None:
        super().__init__()
        self._dtype, self._scale, self._exact_too = dtype, scale, exact_too
        self._inexact: list[torch.Tensor] = []
        self.may_be_reordered = False  # One product feeds another, through linear ops alone.
        self._from_products = WeakSet[torch.UntypedStorage]()

    @property
    def applies(self) -> bool:
        """False for products of exact inputs alone, where a kernel has nothing to round."""
        return self.may_be_reordered or any(self._inexact)

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        operands = _OPERANDS.get(op_name(func), ())
        result = func(
            *(self._rounded(x) if n in operands else x for n, x in enumerate(args)), **kwargs
        )
        is_linear = op_name(func).rstrip("_") in _LINEAR
        if operands or (is_linear and not self._from_products.isdisjoint(storages_in(args))):
            self._from_products.update(storages_in(result))
        return result

    def _rounded(self, x: torch.Tensor) -> torch.Tensor:
        if x.dtype not in (self._dtype, torch.float32):
            return x
        self.may_be_reordered |= x.untyped_storage() in self._from_products
        self._inexact.append((x.to(self._dtype) != x).any())
        narrow = (truncated_to_tf32(x.float()) * self._scale).to(self._dtype).float() / self._scale
        moves = (x.to(self._dtype) != x) | self._exact_too
        return narrow.to(x.dtype).where(narrow.isfinite() & moves, x)


class Overflows(OpMode):
    """Notes whether an op turned finite values into infinite ones."""

    def __init__(self) -> None:
        super().__init__()
        self._flags: list[torch.Tensor] = []

    @property
    def happened(self) -> bool:
        return any(self._flags)

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if op_name(func).rstrip("_") not in _MAY_OVERFLOW:
            return func(*args, **kwargs)
        finite = [x.isfinite().all() for x in tensors_in(args) if format_of(x.dtype).has_arithmetic]
        result = func(*args, **kwargs)
        if format_of(result.dtype).has_arithmetic:
            overflowed = result.isinf().any()
            for flag in finite:
                overflowed &= flag
            self._flags.append(overflowed)
        return result


class Strains(Overflows):
    """Also notes a softmax that honest kernels need not agree on.

    They fuse its scaling and its subtraction, which fails once a score has no fraction left. And
    for a row that is all masked, torch's attention gives zeros where they give NaN.
    """

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op_name(func).removesuffix("_")
        if name in _SOFTMAXES and args[0].is_floating_point() and args[0].numel():
            # A mask may have a large negative number for -inf. `exp` is given no positive one.
            scores = args[0] if name == "exp" else args[0].masked_fill(args[0].float() <= -1e9, 0)
            self._flags.append(_largest(scores) > _LARGEST_SCORE)
        if name == "_safe_softmax":
            self._flags.append(args[0].isneginf().all(args[1]).any())
        if _ATTENTION.fullmatch(name):
            query, key = args[:2]
            self._flags.append(_largest(query) * _largest(key) > _LARGEST_SCORE)
            given = named_arguments(func, args, kwargs)
            if (mask := given.get("attn_mask", given.get("attn_bias"))) is not None:
                self._flags.append(mask.isneginf().all(-1).any())
        return super().run(func, args, kwargs)


def _largest(x: torch.Tensor) -> torch.Tensor:
    """Of its finite values."""
    return x.nan_to_num(0, 0, 0).abs_().max().float()
