"""What the self-check learned of a task: all that the levels need without running it again."""

import math
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import BaseModel

from farm.schema.config import Arch
from farm.schema.results import Count, Name
from farm.sources.source import Source
from farm.tasks.formats import format_of

OWN = "own"  # The family of the task's own inputs.
Sizes = tuple[int, ...]  # One for each of a region's axes.
Requirement = Literal["bit-exact", "batch-invariant"]  # The second includes the first.
_FAR_ELEMENTS = 2**32 + 2**28
_VECTOR_BYTES = 32


def lacked(needed: Arch | tuple[Arch, ...] | None, arch: str | None) -> str:
    """The architectures that are needed, in words, unless `arch` is one of them."""
    choices = (needed,) if isinstance(needed, str) else needed or ()
    return "" if arch in choices else " or ".join(choices)


@dataclass(frozen=True)
class TensorSpec:
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: str
    itemsize: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def span(self) -> int:
        """Its bytes, and those of any gaps between its rows."""
        last = sum((size - 1) * step for size, step in zip(self.shape, self.stride, strict=True))
        return (last + 1) * self.itemsize if self.nbytes else 0

    @property
    def is_fp8(self) -> bool:
        return format_of(self.dtype).is_fp8

    def stored_in(self, order: Sequence[int]) -> "TensorSpec":
        """Dense, with its axes in that order from the outermost."""
        sizes = [self.shape[axis] for axis in order]
        steps = {axis: math.prod(sizes[place + 1 :]) for place, axis in enumerate(order)}
        return replace(self, stride=tuple(steps[axis] for axis in range(len(self.shape))))

    def longer_by(self, rows: int) -> "TensorSpec":
        return replace(self, shape=(self.shape[0] + rows, *self.shape[1:]))

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class Weight(BaseModel):
    """A model's parameter or buffer."""

    name: Name
    shape: list[Count]
    digest: Name
    constant: bool


@dataclass(frozen=True)
class Backward:
    """What a task's backward pass gives the gradients of."""

    inputs: tuple[int, ...]  # By their numbers among the input tensors.
    parameters: tuple[str, ...]

    def gradient_names(self, outputs: int) -> dict[int, str]:
        """By their numbers among so many outputs, of which they are the last."""
        names = [*(f"input {number}" for number in self.inputs), *self.parameters]
        return dict(enumerate((f"the gradient of {name}" for name in names), outputs - len(names)))


@dataclass(frozen=True)
class InitArguments:
    """What both sides build their modules from."""

    pickled: bytes = pickle.dumps([])
    on_device: bool = False  # Its weights are large, and a CPU would take many seconds over them.
    backward: Backward | None = None


@dataclass(frozen=True)
class Secrecy:
    """What it takes to make a task's values secret and new, beyond a seed."""

    perturbed: frozenset[str] = frozenset()  # The weights that no seed changes.
    salted: bool = False  # It seeds its own inputs.
    jittered: frozenset[int] = frozenset()  # The input tensors that still repeat.


@dataclass(frozen=True)
class Randomness:
    """Of a reference that draws random numbers in its calls."""

    masked: frozenset[int]  # The outputs whose every element has one of two values, as dropout's.
    categorical: bool  # Its output is what `multinomial` returns, so one run gives many samples.
    replays_in_float64: bool


@dataclass(frozen=True)
class Shape:
    label: str
    sizes: dict[str, Any] = field(default_factory=dict)
    timed: bool = False
    cheap: bool = True  # False for one that the interpreter can afford only once.
    kept: frozenset[int] = frozenset()  # The arguments whose values only the task may choose.
    outputs: list[str] | None = None  # As the task declares them.
    strided: bool = False  # Its arguments keep the gaps between their rows.


@dataclass(frozen=True)
class Case:
    """A shape, with what goes in and comes out at it."""

    shape: Shape
    arguments: bytes  # Pickled, with a TensorSpec in place of each tensor.
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    output_rms: list[float]  # On the task's own inputs.
    flops: int
    read_bytes: int  # Less than the inputs', where a kernel needs only a part of them.
    updated_bytes: int | None = None  # Where it writes only a part of the outputs.

    @property
    def nbytes(self) -> int:
        return sum(spec.nbytes for spec in self.inputs + self.outputs)

    @property
    def written_bytes(self) -> int:
        return self.updated_bytes or sum(spec.nbytes for spec in self.outputs)

    @property
    def from_fp8(self) -> bool:
        """Or from FP4."""
        return not all(format_of(spec.dtype).has_arithmetic for spec in self.inputs)


@dataclass(frozen=True)
class Place:
    """Where a region sits in vLLM: calls of a layer's `forward` with so many tensors."""

    layer: str  # "module:Class"
    tensors: int
    attributes: tuple[str, ...] = ()  # Of the layer; they follow the tensors as arguments.
    conditions: dict[str, Any] = field(default_factory=dict)  # Attributes and their needed values.
    own_models: bool = False  # Models that vLLM takes from Transformers never call it so.


@dataclass(frozen=True)
class Lookup:
    """Tables, and the indices that pick from their first axis. Each tensor goes by its number."""

    indices: tuple[tuple[int, int], ...]  # Each with the leading axes that it counts through.
    tables: tuple[int, ...]
    most_rows: int
    most_elements: int

    def most_skipped(self, case: Case, elements: int = _FAR_ELEMENTS) -> int:
        """How many rows to put before a table's own, so that its offsets need over 32 bits."""
        tables = [case.inputs[number] for number in self.tables]
        row = max(table.stride[0] for table in tables)
        most = min(self.most_rows, self.most_elements // row)
        return self.aligned(case, min(elements // row + 1, most - tables[0].shape[0]))

    def shifts(self, case: Case, rows: int) -> dict[int, int]:
        """What each index grows by, with so many rows before the tables' own."""
        shape = case.inputs[self.tables[0]].shape
        return {number: rows * math.prod(shape[1:axes]) for number, axes in self.indices}

    def aligned(self, case: Case, rows: int) -> int:
        """At most so many rows, which leave each table's start aligned for any vector load."""
        row_bytes = (case.inputs[n].stride[0] * case.inputs[n].itemsize for n in self.tables)
        return rows - rows % (_VECTOR_BYTES // math.gcd(_VECTOR_BYTES, *row_bytes))


@dataclass(frozen=True)
class Domain:
    """How far beyond its own inputs and fixed sizes a task can be judged."""

    families: tuple[str, ...] = ()  # Of farm.tasks.inputs.rare.
    largest: dict[int, float] = field(default_factory=dict)  # The most scale, by argument.
    scales: tuple[int, ...] = ()  # The kept arguments that are positive factors.
    by_token: frozenset[int] = frozenset()  # The input tensors that have a row for each token.
    most_tokens: int = 0


@dataclass(frozen=True)
class TaskInfo:
    imported: bool  # From a benchmark, as against a region.
    cases: list[Case]
    families: list[str]
    init_arguments: InitArguments
    parameter_bytes: int
    mutates_inputs: bool  # Other than those below.
    in_place: dict[int, int]  # For each input that a region returns, which output it is.
    runs_in_float64: bool
    peak_bytes: int  # Of a run of the reference.
    reference: Source  # As a candidate would write it.
    place: Place | str | None  # A layer, or the source of a hook.
    requires: Requirement | None = None
    uncopied: frozenset[int] = frozenset()  # The arguments that the reference widens itself.
    decodes: bool = False  # An engine never gives it a prompt.
    secrecy: Secrecy = Secrecy()
    baseline: str | None = None  # The source of vLLM's own kernel, written as a candidate.
    baseline_arch: Arch | tuple[Arch, ...] | None = None  # The only ones that it runs on.
    domain: Domain = Domain()
    random: Randomness | None = None
    updates: dict[str, TensorSpec] = field(default_factory=dict)  # The weights that a call changes.
