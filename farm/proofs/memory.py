"""A plan's buffers after each of its steps, and so its outputs as formulas."""

import ast
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from functools import cache, partial
from typing import Any

import torch

from farm.plans import plan as plans
from farm.plans.plan import ALLOCATIONS, AtenCall, Plan, Symbolic, View
from farm.proofs import aten, formulas, indices, scalars, ttir
from farm.proofs.aten import Element, Tensor
from farm.proofs.constants import Constants
from farm.proofs.contents import FRESH, Contents, unknown
from farm.proofs.formulas import Formula, real
from farm.proofs.indices import FALSE, TRUE, Index, index, ravel, variable
from farm.proofs.launch import Launch
from farm.proofs.loops import Pointer
from farm.proofs.outcomes import Unknown
from farm.proofs.scalars import Value
from farm.proofs.writers import Writers

_OPERATORS = {
    ast.Add: Index.__add__, ast.Sub: Index.__sub__, ast.Mult: Index.__mul__,
    ast.FloorDiv: Index.__floordiv__, ast.Mod: Index.__mod__,
}  # fmt: skip
_FUNCTIONS = {"Min": indices.minimum, "Max": indices.maximum, "Mod": Index.__mod__}


class Shared:
    """What a reference and a candidate's plans have in common.

    The same call on the same contents gives the same contents. If every side makes some matrix
    product or convolution, its result is treated as a new input, which is all that a fused epilogue
    needs to know of it.
    """

    def __init__(self, tokens: Index) -> None:
        self.tokens, self.constants = tokens, Constants()
        self.results: dict[Hashable, Contents] = {}
        self.sides: list[set[Hashable]] = []  # The products that each has made.
        self.is_in_place = False  # Whether some launch reads a tensor that it writes.
        self._numbers: dict[Hashable, int] = defaultdict(lambda: len(self._numbers))

    def product(self, side: set[Hashable], key: Hashable, out: Tensor, element: Element) -> Element:
        side.add(key)

        def either(at: aten.Coordinates) -> Value:
            if all(key in made for made in self.sides):
                return formulas.element(("product", self._numbers[key]), ravel(at, out.shape))
            return element(at)

        return either

    def size(self, size: plans.Size) -> Index:
        def value(node: ast.expr) -> Index:
            match node:
                case ast.Constant(int(number)):
                    return index(number)
                case ast.Name("tokens"):
                    return self.tokens
                case ast.UnaryOp(ast.USub(), operand):
                    return -value(operand)
                case ast.BinOp(a, kind, b) if type(kind) in _OPERATORS:
                    return _OPERATORS[type(kind)](value(a), value(b))
                case ast.Call(ast.Name(name), [a, b]) if name in _FUNCTIONS:
                    return _FUNCTIONS[name](value(a), value(b))
            raise Unknown(f"a size is {ast.unparse(node)}")

        if isinstance(size, Symbolic):
            return value(ast.parse(size.expression, mode="eval").body)
        return index(size)


class Memory:
    def __init__(
        self,
        plan: Plan,
        given: Mapping[int, Contents],
        shared: Shared,
        note: Callable[[ttir.Op, Formula], None],
    ) -> None:
        self._plan, self._shared, self._note = plan, shared, note
        shared.sides.append(products := set[Hashable]())
        self._share = partial(shared.product, products)
        self.sizes = [shared.size(buffer.size) for buffer in plan.buffers]
        self._contents = {n: self._initial(buffer) for n, buffer in enumerate(plan.buffers)}
        self._contents.update(given)
        self.launches: list[Launch] = []
        for step in plan.steps:
            if isinstance(step, plans.Launch):
                self._launch(step)
            elif step.op not in ALLOCATIONS:
                self._call(step)
        self.outputs = [self._tensor(view) for view in plan.outputs]

    def is_written(self, number: int, at: aten.Coordinates) -> Value:
        contents = self._contents[self._plan.outputs[number].buffer]
        return contents.is_written(self.outputs[number].address(at))

    def _initial(self, buffer: plans.Buffer) -> Contents:
        if buffer.origin == "constant":
            value = self._scalar(buffer.value)
            return self._shared.results.setdefault(value, Contents(lambda _: _value(value)))
        if buffer.origin == "allocated":
            return FRESH
        return unknown("it reads a tensor that is neither an input nor a weight of the reference's")

    def _tensor(self, view: View) -> Tensor:
        contents, size = self._contents[view.buffer], self._shared.size
        shape = tuple(map(size, view.shape))
        stride = (FALSE if n is TRUE else size(s) for n, s in zip(shape, view.stride, strict=True))
        dtype = self._plan.buffers[view.buffer].dtype
        if dtype.startswith(("uint", "complex")) or "_x2" in dtype:
            raise Unknown(f"it uses a tensor of {dtype}")
        return Tensor(contents.read, size(view.offset), shape, tuple(stride), dtype)

    def _scalar(self, value: Any) -> Any:
        if isinstance(value, float):
            return real(self._shared.constants.exact(value))
        return self._shared.size(value) if isinstance(value, Symbolic) else value

    def _argument(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._argument, value))
        return self._tensor(value) if isinstance(value, View) else self._scalar(value)

    def _launch(self, step: plans.Launch) -> None:
        arguments = [
            Pointer(x.buffer, self._tensor(x).offset)
            if isinstance(x, View)
            else _value(self._scalar(x))
            for x in step.arguments
        ]
        kernel = ttir.parse(self._plan.kernels[step.kernel])
        if len(arguments) != len(kernel.parameters):
            raise Unknown("a launch's arguments are not its kernel's parameters")
        grid, before = tuple(map(self._shared.size, step.grid)), dict(self._contents)
        dtypes = [buffer.dtype for buffer in self._plan.buffers]
        launch = Launch(kernel, grid, arguments, before, dtypes, self._shared.constants, self._note)
        self.launches.append(launch)
        self._shared.is_in_place |= launch.is_in_place
        self._contents.update(launch.after())

    def _call(self, step: AtenCall) -> None:
        arguments = {name: self._argument(value) for name, value in step.arguments.items()}
        view, *others = step.outputs
        out, before = self._tensor(view), self._contents[view.buffer]
        element = aten.define(step.op, arguments, out, self._share)
        key = step.op, tuple(arguments.items()), out, self.sizes[view.buffer]
        after = _overwritten(before, out, element, self.sizes[view.buffer])
        self._contents[view.buffer] = self._shared.results.setdefault(key, after)
        for other in others:
            self._contents[other.buffer] = unknown(f"it uses the indices from aten.{step.op}")


def _value(scalar: Any) -> Value:
    return scalar if isinstance(scalar, Value) else index(scalar)


def _overwritten(before: Contents, out: Tensor, element: Element, size: Index) -> Contents:
    """A buffer, after an op has written to one view of it."""

    @cache
    def writers() -> Writers:
        at = tuple(variable(0, n.high - 1) for n in out.shape)
        return Writers(at, out.address(at), indices.within(at, out.shape))

    def writer(address: Index) -> tuple[Index, list[Index]]:
        exists, at = writers().of(address, [FALSE] * len(writers().spare))
        fills_it = not writers().spare and ravel([n - 1 for n in out.shape], out.shape) + 1 is size
        return TRUE if fills_it else exists, at

    @cache
    def read(address: Index) -> Value:
        exists, at = writer(address)
        if exists is FALSE:
            return before.read(address)
        value = _as(out.dtype, element(tuple(at)))
        return value if exists is TRUE else scalars.select(exists, value, before.read(address))

    return Contents(
        read, lambda address: scalars.either(writer(address)[0], before.is_written(address))
    )


def _as(dtype: str, value: Value) -> Value:
    if "float" in dtype:
        return real(value)
    if dtype == "bool":
        return scalars.compare("ne", value, FALSE)
    if isinstance(value, Formula) and value.value is not None:
        return index(int(value.value))
    bits = 8 * getattr(torch, dtype).itemsize
    return indices.wrapped(value, bits) if isinstance(value, Index) else value
