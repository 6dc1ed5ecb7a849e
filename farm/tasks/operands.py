"""A region's tensors as it declares them, in terms of its size axes."""

import math
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch

from farm.definitions.schema import size_of
from farm.schema.errors import invalid_task
from farm.tasks.formats import Packing, format_of
from farm.tasks.info import Shape
from farm.tasks.tensors import spec_of

_UNSTATED = "?"


@dataclass(frozen=True)
class Operand:
    """One of a region's input or output tensors. It is plain data."""

    dtype: str  # torch's name for its number format.
    shape: str  # Arithmetic on the axes, such as "tokens, 2 * width". A size may be "?".
    _: KW_ONLY
    values: tuple[int | str, int | str] | None = None  # An index's least and greatest.
    padding: int | None = None  # What an index holds in the rows that pad a batch.
    indexes: tuple[str, ...] = ()  # The inputs whose first axis it picks from.
    indexed_axes: int = 1  # With more, it counts through that many leading axes, flattened.
    most_rows: int = 2**31 - 1  # That those may have.
    most_elements: int = 2**63 - 1
    packs: Packing | None = None  # What the bytes of an integer type hold.
    in_place: bool = False  # The reference writes to it, and so must a candidate.
    kept: bool = False  # No general family replaces its values.
    uncopied: bool = False  # Too large to copy. The reference only reads it, and widens it itself.

    @property
    def is_varied(self) -> bool:
        return bool(format_of(self.dtype).is_float or self.packs) and not self.kept

    def shape_at(self, sizes: dict[str, int]) -> tuple[int | None, ...]:
        parts = filter(None, map(str.strip, self.shape.split(",")))
        return tuple(None if part == _UNSTATED else size_of(part, sizes) for part in parts)

    def nbytes_at(self, sizes: dict[str, int]) -> int:
        elements = math.prod(size or 1 for size in self.shape_at(sizes))
        return elements * getattr(torch, self.dtype).itemsize

    def range_at(self, sizes: dict[str, int]) -> tuple[int, int]:
        assert self.values
        least, greatest = (size_of(n, sizes) if isinstance(n, str) else n for n in self.values)
        return least, greatest

    def fault_in(self, tensor: torch.Tensor, sizes: dict[str, int], *, changed: bool) -> str | None:
        """How the tensor differs from this, if it does."""
        shape = [_UNSTATED if size is None else size for size in self.shape_at(sizes)]
        spec = spec_of(tensor)
        if (spec.dtype, len(spec.shape)) != (self.dtype, len(shape)) or any(
            wanted not in (size, _UNSTATED) for size, wanted in zip(spec.shape, shape, strict=True)
        ):
            return f"is {spec}, not {self.dtype}[{', '.join(map(str, shape))}]"
        if changed != self.in_place:
            return f"has in_place={self.in_place}, which is not how the reference treats it"
        if self.values:
            least, greatest = self.range_at(sizes)
            if ((tensor < least) | (tensor > greatest)).any():
                return f"has values outside {least} to {greatest}"
        return None


def check_declared(
    kind: str,
    operands: Mapping[Any, Operand],
    tensors: list[torch.Tensor],
    shape: Shape,
    changed: Collection[int],
) -> None:
    """Refuses the task unless it declares these tensors, or none."""
    if operands and len(operands) != len(tensors):
        raise invalid_task(f"it declares {len(operands)} {kind}s, and has {len(tensors)}")
    for number, (name, operand) in enumerate(operands.items()):
        if fault := operand.fault_in(tensors[number], shape.sizes, changed=number in changed):
            raise invalid_task(f"at {shape.label} the {kind} {name} {fault}")
