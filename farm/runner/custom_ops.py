"""The Python behind a `torch.library.custom_op`, which torch would run with every mode off."""

from collections.abc import Callable
from typing import Any

from torch._library.custom_ops import OPDEFS


def body_of(func: Any, device_type: str) -> Callable[..., Any] | None:
    name = getattr(getattr(func, "overloadpacket", func), "_qualified_op_name", None)
    bodies = OPDEFS[name]._backend_fns if name in OPDEFS else {}
    return bodies.get(device_type) or bodies.get(None)
