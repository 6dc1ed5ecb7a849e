"""Watching and changing a reference's arithmetic, op by op."""

from typing import Any

import torch

from farm.tasks.dispatch import OpMode, op_name
from farm.tasks.tensors import tensors_in

# Each product's operands, by position.
_OPERANDS = {
    **dict.fromkeys(["mm", "bmm", "mv", "dot", "convolution"], (0, 1)),
    **dict.fromkeys(["addmm", "baddbmm", "addbmm", "addmv"], (1, 2)),
}
_MAY_OVERFLOW = {"exp", "exp2", "expm1", "pow", "mul", "prod", "cumprod", "sum", *_OPERANDS}


class TensorCores(OpMode):
    """Rounds the float32 operands of each matrix product, as feeding tensor cores requires."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        operands = _OPERANDS.get(op_name(func), ())
        rounded = (self._rounded(x) if n in operands else x for n, x in enumerate(args))
        return func(*rounded, **kwargs)

    def _rounded(self, x: torch.Tensor) -> torch.Tensor:
        if x.dtype != torch.float32:
            return x
        narrow = x.to(self._dtype).float()
        return narrow.where(narrow.isfinite(), x)  # Overflow is no rounding.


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
        finite = [x.isfinite().all() for x in tensors_in(args) if x.itemsize > 1]
        result = func(*args, **kwargs)
        if result.itemsize > 1:
            overflowed = ~result.isfinite().all()
            for flag in finite:
                overflowed &= flag
            self._flags.append(overflowed)
        return result
