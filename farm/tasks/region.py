"""A region: one of vLLM's small ops, over [tokens, width] activations in bfloat16."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from farm.schema.config import Device, ServingSetup
from farm.schema.errors import invalid_task
from farm.sources.source import Source
from farm.tasks.execution import execute
from farm.tasks.info import OWN, Place, Requirement, Shape
from farm.tasks.inputs import families
from farm.tasks.task import OutputCheck, wide

TIMED_TOKENS = (512, 128, 16, 1)
# (tokens, width). The interpreter pays for each row, so on a CPU many tokens get narrow widths.
CHECKED: dict[Device, list[tuple[int, int]]] = {
    "cuda": [
        (1, 16384), (3, 576), (7, 2880), (16, 7168), (33, 64), (128, 2880), (129, 7168),
        (257, 16384), (512, 576), (1027, 2880), (4099, 7168),
    ],
    "cpu": [
        (1, 16384), (1, 576), (2, 4096), (3, 7168), (5, 2880), (16, 576), (128, 64), (129, 192),
        (512, 64), (1027, 64),
    ],
}  # fmt: skip
_CHEAP_CPU_TOKENS = 5


def timed_tokens(setup: ServingSetup | None) -> tuple[int, ...]:
    """A larger step of the set-up's too, as that is where L4 spends its time."""
    step = (setup and setup.step_tokens) or 0
    return (step, *TIMED_TOKENS) if step > TIMED_TOKENS[0] else TIMED_TOKENS


def activations(tokens: int, width: int) -> torch.Tensor:
    return torch.randn(tokens, width).bfloat16()


def norm_weight(width: int) -> torch.Tensor:
    return (1 + 0.3 * torch.randn(width)).bfloat16()


def standing_alone(reference: Callable[..., Any]) -> Source:
    """A built-in reference uses only `torch` and `wide`, so its source can travel alone."""
    parts = [inspect.getsource(wide), inspect.getsource(reference)]
    return Source(text="\n".join(["import torch\n", *parts, "run = reference\n"]))


@dataclass(frozen=True, kw_only=True)
class Region:
    reference: Callable[..., Any]
    arguments: Callable[[int, int], list[Any]]
    flops_per_input: int
    width: str = "hidden_size"  # The field of a model's config that gives the served width.
    place: Place | None = None
    without_families: Sequence[str] = ()
    fp8_families: bool = False
    requires: Requirement | None = None
    tolerance: float | None = None
    check_outputs: OutputCheck | None = None

    @property
    def families(self) -> list[str]:
        names = families.GENERAL | (families.FP8 if self.fp8_families else {})
        if unknown := set(self.without_families) - (names.keys() - {OWN}):
            known = ", ".join(list(names)[1:])
            raise invalid_task(f"unknown without_families {sorted(unknown)}: choose from {known}")
        return [name for name in names if name not in self.without_families]

    def shapes(self, device: Device, setup: ServingSetup | None) -> list[Shape]:
        served = getattr(setup.shard, self.width) if setup else 4096
        timed = [(tokens, served) for tokens in timed_tokens(setup)]
        return [
            Shape(
                label=f"{tokens}x{width}",
                sizes={"tokens": tokens, "width": width},
                timed=(tokens, width) in timed,
                cheap=device == "cuda" or tokens <= _CHEAP_CPU_TOKENS,
            )
            for tokens, width in dict.fromkeys(timed + CHECKED[device])
        ]

    def draw(self, shape: Shape, device: Device) -> list[Any]:
        with torch.device(device):
            return self.arguments(shape.sizes["tokens"], shape.sizes["width"])

    def init_arguments(self) -> list[Any]:
        return []

    def build(self, init_arguments: list[Any]) -> Callable[..., Any]:
        return self.reference

    def flops(self, reference: Callable[..., Any], arguments: list[Any]) -> int:
        return self.flops_per_input * arguments[0].numel()

    def as_candidate(self) -> Source:
        return standing_alone(self.reference)


@dataclass(frozen=True, kw_only=True)
class _UsersRegion(Region):
    text: str

    def as_candidate(self) -> Source:
        return Source(text=f"{self.text}\nimport torch\nrun = reference = REGION.reference\n")


def users_region(source: Source) -> Region:
    if source.helpers:
        raise invalid_task(f"a region is one file, and this one imports {min(source.helpers)}.py")
    if not isinstance(region := execute(source).get("REGION"), Region):
        raise invalid_task("the task's REGION is not a farm.Region")
    return _UsersRegion(**vars(region), text=source.text)
