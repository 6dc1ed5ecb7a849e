"""What the judge needs of any task."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch.utils.flop_counter import FlopCounterMode

from farm.schema.config import Device, ServingSetup
from farm.sources.source import Source
from farm.tasks.info import Place, Requirement, Shape

# Given the inputs, the candidate's outputs and the reference's. It returns False or raises
# AssertionError if they are wrong.
OutputCheck = Callable[[list[Any], list[torch.Tensor], list[torch.Tensor]], object]


class Task(Protocol):
    @property
    def families(self) -> list[str]: ...

    @property
    def place(self) -> Place | str | None: ...

    @property
    def requires(self) -> Requirement | None: ...

    @property
    def tolerance(self) -> float | None:
        """For its floating-point outputs, in place of the default."""

    @property
    def check_outputs(self) -> OutputCheck | None: ...

    def shapes(self, device: Device, setup: ServingSetup | None) -> list[Shape]: ...

    def draw(self, shape: Shape, device: Device) -> list[Any]:
        """The task's own arguments, from torch's global generator."""

    def init_arguments(self) -> list[Any]: ...

    def build(self, init_arguments: list[Any]) -> Callable[..., Any]:
        """The reference. Given float64, it must round nothing."""

    def flops(self, reference: Callable[..., Any], arguments: list[Any]) -> int: ...

    def as_candidate(self) -> Source: ...


def counted_flops(reference: Callable[..., Any], arguments: list[Any]) -> int:
    with FlopCounterMode(display=False) as counter:
        reference(*arguments)
    return counter.get_total_flops()


def wide(x: torch.Tensor) -> torch.Tensor:
    """In the precision that a reference accumulates in."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
