"""Why an output element is NaN or infinite.

Fresh memory and the inputs' guards both hold NaN, so the call is repeated with other bytes in each.
"""

from collections.abc import Callable

import torch

from farm.runner.protocol import Fill
from farm.schema.errors import Halt
from farm.tasks.tensors import raw_bytes

_FINITE = 0x3C  # In every format.


def cause_of(element: torch.Tensor, again: Callable[[Fill], torch.Tensor]) -> str | None:
    """`again` gives that element from another call on the same inputs."""

    def is_garbage(value: torch.Tensor) -> bool:
        nan = value.is_floating_point() and value.float().isnan()
        return bool(nan or (raw_bytes(value) == Fill().fresh).all())

    if element.is_floating_point() and element.float().isinf():
        return "It overflowed: an intermediate value, or the result, is too large for its type."
    if not is_garbage(element):
        return None
    try:
        if not is_garbage(repeated := again(Fill(fresh=_FINITE))):
            if (raw_bytes(repeated) == _FINITE).all():
                return "It was never written: check the grid and the store's mask."
            return "It comes from memory that was allocated and never written."
        if not is_garbage(again(Fill(guard=0))):
            return "It comes from a read outside the bounds of an input: check the load's mask."
    except Halt:  # The first fault is the one to report.
        return None
    if element.is_floating_point():
        return "The NaN is computed: by an overflow (inf - inf, 0 * inf), or by 0 / 0."
    return None
