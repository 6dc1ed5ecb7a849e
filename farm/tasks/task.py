"""What the judge needs of any task."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch.utils.flop_counter import FlopCounterMode

from farm.config import Device, ServingSetup
from farm.source import Source
from farm.tasks.facts import Place, Requirement, Shape


class Task(Protocol):
    @property
    def families(self) -> list[str]: ...

    @property
    def place(self) -> Place | str | None: ...

    @property
    def requires(self) -> Requirement | None: ...

    def shapes(self, device: Device, setup: ServingSetup | None) -> list[Shape]: ...

    def draw(self, shape: Shape, device: Device) -> list[Any]:
        """The task's own arguments, from torch's global generator."""

    def init_arguments(self) -> list[Any]: ...

    def build(self, init_arguments: list[Any]) -> Callable[..., Any]:
        """The reference, on the CPU. Given float64, it must round nothing."""

    def flops(self, reference: Callable[..., Any], arguments: list[Any]) -> int: ...

    def as_candidate(self) -> Source: ...


def counted_flops(reference: Callable[..., Any], arguments: list[Any]) -> int:
    with FlopCounterMode(display=False) as counter:
        reference(*arguments)
    return counter.get_total_flops()


def wide(x: torch.Tensor) -> torch.Tensor:
    """In the precision that a reference accumulates in."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
