"""Where an interpreted kernel may write. A stray store would land in the interpreter's own heap."""

import gc
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from farm.schema.errors import rejection

_NEAR_BYTES = 2**14  # Farther off, the nearest tensor is seldom the one that the store was for.


class WriteBounds:
    """Of one launch."""

    def __init__(self, kernel: str, arguments: dict[str, Any]) -> None:
        self._kernel = kernel
        self._given = {
            _span(tensor): name
            for name, value in arguments.items()
            for leaf in pytree.tree_leaves(value)
            # A tensor descriptor and a reinterpreted tensor have theirs as `base`.
            if isinstance(tensor := getattr(leaf, "base", leaf), torch.Tensor)
        }
        self._allowed = set(self._given)

    def refuse_strays(self, addresses: np.ndarray) -> None:
        for address in self._outside(addresses).tolist():
            if not any(address in span for span in self._allowed):
                self._allowed.add(self._other_tensor_at(address))

    def _outside(self, addresses: np.ndarray) -> np.ndarray:
        for span in self._allowed:
            addresses = addresses[(addresses < span.start) | (addresses >= span.stop)]
        return addresses

    def _other_tensor_at(self, address: int) -> range:
        """A table of addresses leads to tensors that are no arguments."""
        live = (_span(one) for one in gc.get_objects() if _has_memory(one))
        for span in live:
            # What surrounds an argument is its guards.
            if address in span and not any(given.start in span for given in self._given):
                return span
        raise rejection("memory", f"{self._kernel} wrote {self._where(address)}")

    def _where(self, address: int) -> str:
        places = [
            (span.start - address, f"before the start of `{name}`")
            if address < span.start
            else (address - span.stop, f"past the end of `{name}`")
            for span, name in self._given.items()
        ]
        distance, place = min(places, default=(_NEAR_BYTES, ""))
        if distance < _NEAR_BYTES:
            return f"{place}: check its mask"
        return "far outside every tensor: check its offsets and its mask"


def _has_memory(value: object) -> bool:
    """Not by `isinstance`, which lazy objects would answer with code of their own."""
    tensor: Any = value
    plain = type(value) in (torch.Tensor, torch.nn.Parameter)
    return plain and tensor.is_cpu and tensor.layout == torch.strided


def _span(tensor: torch.Tensor) -> range:
    storage = tensor.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
