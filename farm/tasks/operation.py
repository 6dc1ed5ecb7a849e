"""A region with shapes of its own, such as attention or a mixture of experts."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from farm.schema.config import Architecture, Device, ServingSetup
from farm.sources.source import Source
from farm.tasks.info import OWN, Shape
from farm.tasks.inputs.families import GENERAL
from farm.tasks.region import TIMED_TOKENS, standing_alone, timed_tokens

_CHEAP_CPU_TOKENS = 16
Outputs = list[torch.Tensor]


class Work(NamedTuple):
    flops: int
    read_bytes: int  # The least that a kernel must read, the same on every own input of a shape.


@dataclass(frozen=True, kw_only=True)
class Operation:
    reference: Callable[..., Any]
    arguments: Callable[..., list[Any]]  # Given a pattern, the token count and the other sizes.
    work: Callable[..., Work]  # Given the arguments.
    timed: dict[Device, tuple[int, ...]]  # The sizes after the token count.
    checked: dict[Device, list[tuple[int, ...]]]
    varied: Sequence[str]  # The reference's arguments whose values the general families replace.
    # Arguments too large to copy. The reference only reads them, and widens a part at a time.
    uncopied: Sequence[str] = ()
    patterns: Sequence[str] = ()  # Families of its own, for its indices.
    # Given the arguments, the outputs and the reference's, removes the choices that are left free.
    canonical: Callable[[list[Any], Outputs, Outputs], Outputs] | None = None
    place: str  # The module of serving.plugin that puts it into vLLM.
    # What a served model makes of `timed`, unless that is outside the region's contract.
    served: Callable[[Architecture], tuple[int, ...] | None] = lambda _: None
    decodes: bool = False  # It gets one token of each request, and never a prompt.
    requires = tolerance = check_outputs = None

    @property
    def families(self) -> list[str]:
        return [*(GENERAL if self.varied else [OWN]), *self.patterns]

    @property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.reference).parameters)

    def shapes(self, device: Device, setup: ServingSetup | None) -> list[Shape]:
        others = (setup and self.served(setup.shard)) or self.timed[device]
        counts = TIMED_TOKENS if self.decodes else timed_tokens(setup)
        timed = [(tokens, *others) for tokens in counts]
        _, *names = inspect.signature(self.arguments).parameters
        kept = frozenset(n for n, name in enumerate(self.parameters) if name not in self.varied)
        return [
            Shape(
                label=" ".join(f"{name}={size}" for name, size in zip(names, sizes, strict=True)),
                sizes=dict(zip(names, sizes, strict=True)),
                timed=sizes in timed,
                cheap=device == "cuda" or sizes[0] <= _CHEAP_CPU_TOKENS,
                kept=kept,
                strided=True,
            )
            for sizes in dict.fromkeys(timed + self.checked[device])
        ]

    def draw(self, shape: Shape, device: Device, pattern: str = OWN) -> list[Any]:
        with torch.device(device):
            return self.arguments(pattern, **shape.sizes)

    def init_arguments(self) -> list[Any]:
        return []

    def build(self, init_arguments: list[Any]) -> Callable[..., Any]:
        return self.reference

    def flops(self, reference: Callable[..., Any], arguments: list[Any]) -> int:
        return self.work(*arguments).flops

    def as_candidate(self) -> Source:
        return standing_alone(self.reference)
