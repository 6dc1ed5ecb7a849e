"""A base for the modes that watch or change torch's ops."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class OpMode(TorchDispatchMode):
    """Leaves torch.compile and higher-order ops working, which a plain dispatch mode does not."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = self.run(func, args, kwargs or {})
        if isinstance(result, list):  # FlashAttention's has holes, which no mode may hand back.
            return [torch.empty(0) if tensor is None else tensor for tensor in result]
        return result

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


def op_name(func: Any) -> str:
    return func.overloadpacket.__name__ if isinstance(func, torch._ops.OpOverload) else ""


def is_random(func: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(func, "tags", ())


def named_arguments(func: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """By the names in the op's schema, with its defaults."""
    declared = func._schema.arguments
    defaults = {argument.name: argument.default_value for argument in declared}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs
