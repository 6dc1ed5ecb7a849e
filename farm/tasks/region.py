"""A region: a part of vLLM that a kernel can replace. Built-in ones and users' are one class."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

import torch

from farm.schema.config import Arch, Architecture, Device, ServingSetup
from farm.schema.errors import invalid_task
from farm.sources.source import Source
from farm.tasks.execution import execute
from farm.tasks.formats import Packing
from farm.tasks.info import OWN, Lookup, Place, Requirement, Shape, Sizes
from farm.tasks.inputs import families, rare
from farm.tasks.operands import Operand, check_declared
from farm.tasks.region_folder import RegionFolder
from farm.tasks.sizes import usual
from farm.tasks.task import Canonical, OutputCheck, Outputs
from farm.tasks.tensors import bytes_in, tensors_in


def multiples_of(step: int, most: int = 2**31) -> range:
    return range(step, most + 1, step)


TOKENS = ANY_SIZE = multiples_of(1)
WIDTHS = multiples_of(64, 16384)
TIMED_TOKENS = (512, 128, 16, 1)
# A region that names no axes works on rows of activations, at these sizes.
_ROW_AXES = {"tokens": TOKENS, "width": WIDTHS}
_USUAL = {"tokens": usual.TOKENS, "width": usual.WIDTHS}
_ROWS_TIMED: dict[Device, Sizes] = {"cuda": (4096,), "cpu": (4096,)}
# The interpreter pays for each row, so on a CPU many tokens get narrow widths.
_ROWS_CHECKED: dict[Device, list[Sizes]] = {
    "cuda": [
        (1, 16384), (3, 576), (7, 2880), (16, 7168), (33, 64), (128, 2880), (129, 7168),
        (257, 16384), (512, 576), (1027, 2880), (4099, 7168),
    ],
    "cpu": [
        (1, 16384), (1, 576), (2, 4096), (3, 7168), (5, 2880), (16, 576), (128, 64), (129, 192),
        (512, 64), (1027, 64),
    ],
}  # fmt: skip
# The most tokens that the interpreter can afford more than once. Rows are wide even on a CPU.
_CHEAP_CPU_TOKENS, _CHEAP_CPU_ROWS = 16, 5


class Work(NamedTuple):
    flops: int
    read_bytes: int  # The least that a kernel must read, the same on every own input of a shape.
    written_bytes: int | None = None  # If it writes only a part of its outputs, such as a cache.


@dataclass(frozen=True, kw_only=True)
class Region:
    # What it computes.
    reference: Callable[..., Any]
    inputs: Mapping[str, Operand] = field(default_factory=dict)  # All its tensors, or none.
    outputs: Sequence[Operand] = ()
    work: Callable[..., tuple[Any, ...]] | None = None  # The `Work` of the given arguments.
    flops_per_input: int | None = None  # In place of `work`, for a region that reads everything.

    # Its sizes. The first axis is "tokens", which `timed` and `served` leave out.
    axes: Mapping[str, Sequence[int]] = field(default_factory=_ROW_AXES.copy)
    constraint: Callable[..., bool] = lambda **_: True  # Between axes, given by name.
    timed: Mapping[Device, Sizes] = field(default_factory=_ROWS_TIMED.copy)
    checked: Mapping[Device, Sequence[Sizes]] = field(default_factory=_ROWS_CHECKED.copy)
    usual: Mapping[str, Sequence[int]] = field(default_factory=dict)  # Real models', by axis.
    served: Callable[[Architecture], Sizes | None] | None = None  # They replace `timed`, if legal.
    width: str = "hidden_size"  # In place of `served`: the field of a model's config that gives it.

    # Its inputs.
    arguments: Callable[..., list[Any]]  # Given the sizes, and `pattern=` for one of `patterns`.
    patterns: Sequence[str] = ()  # Families of its own, for its indices.
    poison: Callable[..., None] | None = None  # Given arguments, puts NaN where none may matter.
    without_families: Sequence[str] = ()
    fp8_families: bool = False

    # How outputs are compared.
    requires: Requirement | None = None
    tolerance: float | None = None
    canonical: Canonical | None = None
    check_outputs: OutputCheck | None = None

    # In vLLM. Each `str` is source text, which a built-in region has in its folder.
    place: Place | str | None = None  # A layer, or a hook that defines `install`.
    decodes: bool = False
    backward: ClassVar[bool] = False  # Serving has no backward pass.
    baseline: str | None = None
    baseline_arch: Arch | tuple[Arch, ...] | None = None
    starter: str | None = None
    reference_source: str = ""  # The reference as a candidate. Loading the region sets it.

    def __post_init__(self) -> None:
        if self.work is None and self.flops_per_input is None:
            raise invalid_task("a region needs flops_per_input or work")
        if list(self.axes)[:1] != ["tokens"]:
            raise invalid_task("a region's first axis must be 'tokens'")
        timed = [(1, *others) for others in self.timed.values()]
        for sizes in timed + [sizes for each in self.checked.values() for sizes in each]:
            if not self.admits(sizes):
                axes = ", ".join(self.axes)
                raise invalid_task(f"timed or checked has {sizes}, which is no legal ({axes})")
        if self.inputs and list(self.inputs) != [p for p in self.parameters if p in self.inputs]:
            names = ", ".join(self.parameters)
            raise invalid_task(f"inputs must follow the reference's parameters: {names}")
        if unknown := self.usual.keys() - self.axes.keys():
            raise invalid_task(f"usual has {min(unknown)!r}, which is no axis")
        for name, operand in self.inputs.items():
            if unknown := set(operand.indexes) - self.inputs.keys():
                raise invalid_task(f"{name} indexes {min(unknown)!r}, which is no input")

    def admits(self, sizes: Sizes) -> bool:
        """Whether its contract covers these sizes, one for each axis."""
        return (
            len(sizes) == len(self.axes)
            and all(size in legal for size, legal in zip(sizes, self.axes.values(), strict=True))
            and self.constraint(**self._named(sizes))
        )

    @property
    def families(self) -> list[str]:
        names = families.GENERAL | (families.FP8 if self.fp8_families else {})
        optional = [*list(names)[1:], *rare.DESCRIPTIONS]
        if unknown := set(self.without_families) - set(optional):
            known = ", ".join(optional)
            raise invalid_task(f"unknown without_families {sorted(unknown)}: choose from {known}")
        varies = not self.inputs or any(operand.is_varied for operand in self.inputs.values())
        general = [name for name in names if name not in self.without_families]
        return [*(general if varies else [OWN]), *self.patterns]

    @property
    def rare_families(self) -> list[str]:
        """A region that leaves out ordinary large or small values gets no extreme ones."""
        ordinary = set(self.families)
        chosen = {
            **dict.fromkeys(rare.LARGE, {"normal", "times 30", "outliers"} <= ordinary),
            rare.TINY: self.inputs and {"normal", "times 1e-3"} <= ordinary,
            rare.OPPOSED: self.inputs and {"normal", "times 1e-3", "times 30"} <= ordinary,
            rare.POISONED: True,
            rare.ONLY_PADDING: self.padding,
            rare.BLOCKS: True,
            rare.FAR: self.lookups,
        }
        return [name for name in chosen if chosen[name] and name not in self.without_families]

    @property
    def padding(self) -> dict[int, int]:
        operands = enumerate(self.inputs.values())
        return {n: operand.padding for n, operand in operands if operand.padding is not None}

    @property
    def lookups(self) -> list[Lookup]:
        names, sharing = list(self.inputs), dict[tuple[str, ...], dict[int, Operand]]()
        for number, operand in enumerate(self.inputs.values()):
            if operand.indexes:
                sharing.setdefault(operand.indexes, {})[number] = operand
        return [
            Lookup(
                tuple((number, index.indexed_axes) for number, index in indices.items()),
                tuple(map(names.index, tables)),
                min(index.most_rows for index in indices.values()),
                min(index.most_elements for index in indices.values()),
            )
            for tables, indices in sharing.items()
        ]

    @property
    def packed(self) -> dict[str, Packing]:
        sides = {"input": list(self.inputs.values()), "output": list(self.outputs)}
        numbered = ((side, *one) for side, own in sides.items() for one in enumerate(own))
        return {f"{side} {n}": operand.packs for side, n, operand in numbered if operand.packs}

    def usual_sizes(self, axis: str) -> Sequence[int]:
        return self.usual.get(axis, _USUAL.get(axis, ()))

    @property
    def uncopied(self) -> frozenset[int]:
        return self._positions(lambda operand: operand.uncopied)

    def shapes(self, device: Device, setup: ServingSetup | None) -> list[Shape]:
        others = (setup and self._served_sizes(setup.shard)) or self.timed[device]
        steps = ((tokens, *others) for tokens in self._timed_tokens(setup))
        timed = [s for s in steps if s[0] in TIMED_TOKENS or self.constraint(**self._named(s))]
        fixed = dict.fromkeys([*timed, *self.checked[device]])
        return [self.shape(sizes, device, timed=sizes in timed) for sizes in fixed]

    def shape(self, sizes: Sizes, device: Device, *, timed: bool = False) -> Shape:
        cheap_tokens = _CHEAP_CPU_ROWS if self._is_of_rows else _CHEAP_CPU_TOKENS
        return Shape(
            label=self._label(sizes),
            sizes=self._named(sizes),
            timed=timed,
            cheap=device == "cuda" or sizes[0] <= cheap_tokens,
            kept=self._positions(lambda operand: not operand.is_varied),
            strided=bool(self.inputs),
        )

    def draw(self, shape: Shape, device: Device, pattern: str = OWN) -> list[Any]:
        chosen = {} if pattern == OWN else {"pattern": pattern}
        with torch.device(device):
            return self.arguments(*shape.sizes.values(), **chosen)

    def init_arguments(self) -> list[Any]:
        return []

    def build(self, init_arguments: list[Any]) -> Callable[..., Any]:
        return self.reference

    def flops(self, reference: Callable[..., Any], arguments: list[Any]) -> int:
        if self.work:
            return Work(*self.work(*arguments)).flops
        return self.flops_per_input * arguments[0].numel()

    def read_bytes(self, arguments: list[Any]) -> int:
        return Work(*self.work(*arguments)).read_bytes if self.work else bytes_in(arguments)

    def written_bytes(self, arguments: list[Any]) -> int | None:
        return Work(*self.work(*arguments)).written_bytes if self.work else None

    def check_operands(
        self, shape: Shape, arguments: list[Any], outputs: Outputs, changed: Collection[int]
    ) -> None:
        check_declared("input", self.inputs, tensors_in(arguments), shape, changed)
        check_declared("output", dict(enumerate(self.outputs)), outputs, shape, ())

    def as_candidate(self) -> Source:
        return Source(text=self.reference_source)

    @property
    def _is_of_rows(self) -> bool:
        return list(self.axes) == list(_ROW_AXES)

    @property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.reference).parameters)

    def _positions(self, test: Callable[[Operand], bool]) -> frozenset[int]:
        return frozenset(self.parameters.index(n) for n, o in self.inputs.items() if test(o))

    def _named(self, sizes: Sizes) -> dict[str, int]:
        return dict(zip(self.axes, sizes, strict=True))

    def _label(self, sizes: Sizes) -> str:
        if self._is_of_rows:
            return "x".join(map(str, sizes))
        return " ".join(f"{name}={size}" for name, size in self._named(sizes).items())

    def _served_sizes(self, model: Architecture) -> Sizes | None:
        if self.served:
            sizes = self.served(model)
            return sizes if sizes and self.admits((1, *sizes)) else None
        # A layer's hook passes on rows of any width, so the model's is timed whatever it is.
        return (getattr(model, self.width),) if self._is_of_rows else None

    def _timed_tokens(self, setup: ServingSetup | None) -> Sizes:
        """A larger step of the set-up's too, as that is where L4 spends its time."""
        step = (setup and setup.step_tokens) or 0
        larger = step > TIMED_TOKENS[0] and not self.decodes
        return (step, *TIMED_TOKENS) if larger else TIMED_TOKENS


@cache
def built_in_region(name: str) -> Region:
    folder = RegionFolder(name)
    region = import_module(f"{folder.package}.spec").REGION
    return replace(
        region,
        place=folder.vllm_hook or region.place,
        baseline=folder.baseline,
        starter=folder.starter,
        reference_source=folder.reference,
    )


def users_region(source: Source) -> Region:
    if source.helpers:
        raise invalid_task(f"a region is one file, and this one imports {min(source.helpers)}.py")
    if not isinstance(region := execute(source).get("REGION"), Region):
        raise invalid_task("the task's REGION is not a farm.Region")
    text = f"{source.text}\nimport torch\nrun = reference = REGION.reference\n"
    return replace(region, reference_source=text)
