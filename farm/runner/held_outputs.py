"""Holding a call's outputs, as a caller would, to see whether a later call overwrites them."""

from collections.abc import Hashable

import torch

from farm.tasks.tensors import address_of, same_bits


class HeldOutputs:
    """Until the next call, and the next at their shape: buffers are often cached by shape."""

    def __init__(self) -> None:
        self._held: dict[Hashable, list[tuple[torch.Tensor, torch.Tensor]]] = {}
        self._last: Hashable = None

    def hold(
        self, shape: Hashable, outputs: list[torch.Tensor], inputs: list[torch.Tensor]
    ) -> None:
        given = set(map(address_of, inputs))  # The judge refills those.
        own = (output for output in outputs if address_of(output) not in given)
        self._held[shape], self._last = [(output, output.clone()) for output in own], shape

    def are_overwritten(self, shape: Hashable) -> bool:
        """After a call at that shape."""
        pairs = self._held.pop(shape, []) + self._held.get(self._last, [])
        self._last = None
        return not all(same_bits(*pair) for pair in pairs)
