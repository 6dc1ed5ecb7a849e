"""A region's contract as a space of sizes: which are legal, usual, and small enough to test."""

import bisect
import itertools
import math
import pickle
import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from farm.schema.config import Device
from farm.tasks.info import Sizes, TaskInfo, TensorSpec
from farm.tasks.region import Region
from farm.tasks.tensors import leaves_in, map_tensors, spec_of

# Of a call's tensors. Weights may be as large as at one of the region's fixed shapes.
MOST_BYTES: dict[Device, int] = {"cuda": 2**28 + 2**26, "cpu": 2**26}
FEW_TOKENS = 3  # More than one row, and no whole tile.
_UNBOUNDED = 2**20
_TILES = (16, 32, 64, 128, 256, 1024)
_DRAWN_TOKENS: dict[Device, int] = {"cuda": 2**14, "cpu": 2**9}
_DRAWN_BYTES = 2**27
_DRAWN_GROWTH = 3  # On a CPU, over the nearest fixed shape.
_LARGE_BATCH = 2048
_TRIES = 200


def growth(sizes: Sequence[int], known: Sequence[int]) -> float:
    """A bound on how many times more work there is at `sizes`."""
    return math.prod(max(1, size / (other or 1)) for size, other in zip(sizes, known, strict=True))


class SizeSpace:
    """An axis is given by its number, and the tokens are axis 0."""

    def __init__(self, region: Region, task_info: TaskInfo, device: Device) -> None:
        self.region, self.device, cases = region, device, task_info.cases
        self.names = list(region.axes)
        self.fixed = [tuple(case.shape.sizes.values()) for case in cases]
        self.timed = self.fixed[0]
        self._template = pickle.loads(cases[0].arguments)
        self._most_bytes = max(MOST_BYTES[device], *(case.nbytes for case in cases))
        self.axes = [
            legal if isinstance(legal, range) else sorted(legal) for legal in region.axes.values()
        ]
        self.is_open = [legal[-1] > _UNBOUNDED for legal in self.axes]
        self.usual = [
            [size for size in region.usual_sizes(name) if size in legal]
            for name, legal in zip(self.names, self.axes, strict=True)
        ]
        # An axis with no bound ends at the largest size that a model is known to have.
        for axis in itertools.compress(range(len(self.axes)), self.is_open):
            known = max(*self.usual[axis], *(sizes[axis] for sizes in self.fixed))
            most = known if axis else task_info.domain.most_tokens
            self.axes[axis] = self.axes[axis][: bisect.bisect(self.axes[axis], most)]
        self.smallest = self._smallest()
        self.least = (self.at_least(0, FEW_TOKENS), *self.smallest[1:])  # On every other axis.
        for axis in range(1, len(self.axes)):
            self.least = self.moved(self.least, axis, self.axes[axis][0]) or self.least

    def at_least(self, axis: int, size: float, steps: int = 0) -> int:
        """The first legal size from `size` up, or one so many steps from it. It stops at an end."""
        legal = self.axes[axis]
        return legal[max(0, min(bisect.bisect_left(legal, size) + steps, len(legal) - 1))]

    def moved(self, base: Sizes, axis: int, size: int) -> Sizes | None:
        """`base` with that size. If the contract ties another axis to this one, that moves too."""
        if size not in self.axes[axis]:
            return None
        if self.region.admits(sizes := _with(base, axis, size)):
            return sizes
        for other in (other for other in range(1, len(base)) if other != axis):
            near = {size, size // 2, 2 * size, *self.axes[other][:32]}
            for choice in sorted(near, key=lambda choice: (abs(choice - base[other]), choice)):
                if choice in self.axes[other] and self.region.admits(_with(sizes, other, choice)):
                    return _with(sizes, other, choice)
        return None

    def arguments(self, sizes: Sizes) -> list[Any]:
        """With a TensorSpec for each tensor. Declared ones are worked out, which is far quicker."""
        region, named = self.region, dict(zip(self.names, sizes, strict=True))
        shapes = {name: operand.shape_at(named) for name, operand in region.inputs.items()}
        if not shapes or any(None in shape for shape in shapes.values()):
            shape = region.shape(sizes, self.device)
            drawn = region.draw(shape, "meta")  # type: ignore[arg-type]
            return map_tensors(partial(spec_of, strided=shape.strided), drawn)
        return [
            _resized(given, shapes[name]) if name in shapes else named.get(name, given)
            for name, given in zip(region.parameters, self._template, strict=False)
        ]

    def nbytes(self, sizes: Sizes) -> float:
        """Outputs that are not declared are taken to be as large as the inputs."""
        try:
            inputs = sum(spec.nbytes for spec in leaves_in(TensorSpec, self.arguments(sizes)))
        except Exception:  # noqa: BLE001  # A user's region may be unable to draw without values.
            fixed_bytes = self._most_bytes / 4
            return fixed_bytes * min(growth(sizes, known) for known in self.fixed)
        named = dict(zip(self.names, sizes, strict=True))
        return inputs + (sum(output.nbytes_at(named) for output in self.region.outputs) or inputs)

    def fits(self, sizes: Sizes) -> bool:
        """Bytes that grow with the tokens are widened and multiplied inside a reference."""
        total, weights = self.nbytes(sizes), self.nbytes(_with(sizes, 0, 1))
        return total <= self._most_bytes and total - weights <= MOST_BYTES[self.device]

    def draw(self, rng: random.Random, *, served: bool) -> Sizes | None:
        """Any sizes that are cheap to test. If `served`, only the tokens differ from L3's."""
        # With many axes, a draw on most of them is seldom cheap.
        for share in [0.75] * _TRIES + [0.25] * _TRIES:
            sizes: Sizes | None = self.timed if served else rng.choice(self.fixed)
            for axis in range(1 if served else len(self.axes)):
                if sizes and (axis == 0 or rng.random() < share):
                    sizes = self.moved(sizes, axis, self._drawn(axis, rng))
            if sizes and sizes not in self.fixed and self._is_cheap(sizes, served=served):
                return sizes
        return None

    def _smallest(self) -> Sizes:
        """The least of the fixed shapes, halved until it has room for a large batch."""
        tokens = self.at_least(0, _LARGE_BATCH)
        sizes = min((_with(one, 0, tokens) for one in self.fixed), key=self.nbytes)
        for axis in range(len(sizes) - 1, 0, -1):
            while (
                not self.fits(sizes)
                and (half := self.at_least(axis, sizes[axis] / 2)) < sizes[axis]
            ):
                if not (smaller := self.moved(sizes, axis, half)):
                    break
                sizes = smaller
        return sizes

    def _drawn(self, axis: int, rng: random.Random) -> int:
        least, most = self.axes[axis][0], self.axes[axis][-1]
        most = most if axis else min(most, _DRAWN_TOKENS[self.device])
        usual = [size for size in self.usual[axis] if size <= most]
        size, kind = math.exp(rng.uniform(math.log(least or 1), math.log(most))), rng.random()
        if usual and kind < 0.5:
            return rng.choice(usual)
        if kind < 0.75:
            tile = rng.choice(_TILES)
            return self.at_least(axis, round(size / tile) * tile, rng.choice((-1, 0, 1)))
        return self.at_least(axis, size)

    def _is_cheap(self, sizes: Sizes, *, served: bool) -> bool:
        if self.device == "cpu" and min(growth(sizes, one) for one in self.fixed) > _DRAWN_GROWTH:
            return False
        weights = self.nbytes(_with(sizes, 0, 1)) if served else 0
        return self.fits(sizes) and self.nbytes(sizes) - weights <= _DRAWN_BYTES


def _with(sizes: Sizes, axis: int, size: int) -> Sizes:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def _resized(spec: TensorSpec, shape: tuple[Any, ...]) -> TensorSpec:
    order = sorted(range(len(shape)), key=lambda axis: -spec.stride[axis])
    return replace(spec, shape=shape).stored_in(order)
