"""A token count that is a symbol, so that one plan holds for a whole range of counts.

torch notes each question that host code asks of the symbol, such as `tokens <= 16`. The plan holds
for as far as the answers stay the same.
"""

import bisect
from dataclasses import replace
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from farm.plans.plan import Symbolic, TokenRange
from farm.tasks.info import TensorSpec


class Symbol:
    def __init__(self, wanted: TokenRange) -> None:
        self._wanted, self._shapes = wanted, ShapeEnv(allow_scalar_outputs=False)
        self.mode = FakeTensorMode(shape_env=self._shapes)
        self._tokens: Any = wanted.least
        if wanted.least > 1:  # torch treats a size of 1 apart.
            source = ConstantSource("tokens")
            self._name = self._shapes.create_symbol(wanted.least, source, DimDynamic.DYNAMIC)
            self._tokens = self._shapes.create_symintnode(self._name, hint=wanted.least)
        self._by_token = iter(wanted.by_token)

    def resized(self, spec: TensorSpec) -> TensorSpec:
        """Of the next input."""
        return (
            replace(spec, shape=(self._tokens, *spec.shape[1:])) if next(self._by_token) else spec
        )

    def range(self) -> tuple[int, int]:
        """The counts, from the least that was wanted, at which host code does the same."""
        least = self._wanted.least

        def may_change(most: int) -> bool:
            ranges = {self._name: ValueRanges(least, most)}
            return not all(bound_sympy(guard.expr, ranges).lower for guard in self._shapes.guards)

        later = range(least + 1, self._wanted.most + 1) if least > 1 else []
        return least, least + bisect.bisect_left(later, True, key=may_change)


def size(value: int | torch.SymInt) -> int | Symbolic:
    if isinstance(value, int):
        return value
    expression = value.node.expr
    if not expression.free_symbols:
        return int(expression)
    [name] = expression.free_symbols
    return Symbolic(expression=str(expression).replace(str(name), "tokens"))
