"""A plan: buffers, views of them, and the launches and ATen calls that fill them, in order.

It comes from a candidate's process, so reading one validates it. This file loads no torch.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from farm.schema.results import Count, Name
from farm.tasks.info import Weight

MAX_STEPS = 4096
MAX_AXES = 8
ADDRESS_STEP = 2**36  # Where host code asks for an address, buffer n is at n + 1 times this.
# A plan holds any other op as torch's decomposition of it. An in-place op has its plain name.
ALLOCATIONS = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty"}
ATEN_OPS = ALLOCATIONS | {
    "_to_copy", "abs", "add", "amax", "amin", "arange", "avg_pool2d", "avg_pool3d", "bitwise_and",
    "bitwise_not", "bitwise_or", "bmm", "cat", "clamp", "clone", "constant_pad_nd", "convolution",
    "copy", "cos", "cumprod", "cumsum", "div", "eq", "erf", "exp", "exp2", "expm1", "fill", "flip",
    "full", "full_like", "gather", "ge", "gt", "index", "le", "log", "log1p", "log2", "logical_and",
    "logical_not", "logical_or", "lt", "max", "max_pool2d_with_indices", "max_pool3d_with_indices",
    "maximum", "mean", "min", "minimum", "mm", "mul", "ne", "neg", "pow", "prod", "reciprocal",
    "relu", "rsqrt", "scalar_tensor", "sigmoid", "sin", "sqrt", "sub", "sum", "tanh", "var",
    "where",
}  # fmt: skip


class Unplannable(Exception):
    """Host code does something that no plan can hold."""


@dataclass(frozen=True)
class TokenRange:
    """Asks for a plan in which the token count is a symbol."""

    least: int
    most: int
    by_token: tuple[bool, ...]  # Whether each input's first axis is the tokens.


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")


class Symbolic(Part):
    """A number that depends on the token count."""

    expression: Name  # Python's integer arithmetic on `tokens`.


Size = Count | Symbolic
Sizes = Annotated[tuple[Size, ...], Field(max_length=MAX_AXES)]


class Buffer(Part):
    dtype: Name
    size: Size  # In elements, as offsets and strides are.
    # An argument or a weight is `given`. A `kept` one is from before the call, with unknown values.
    origin: Literal["given", "allocated", "constant", "kept"]
    value: int | float | None = None  # Of each element of a constant.


class View(Part):
    buffer: Count
    offset: Size
    shape: Sizes
    stride: Sizes

    @model_validator(mode="after")
    def _has_every_stride(self) -> Self:
        if len(self.shape) != len(self.stride):
            raise ValueError("a view needs one stride for each axis")
        return self


Argument = View | Symbolic | bool | int | float | Name | None


class AtenCall(Part):
    op: Name
    arguments: dict[Name, Argument | tuple[Argument, ...]]  # By the names in its schema.
    outputs: tuple[View, ...]

    @model_validator(mode="after")
    def _is_allowed(self) -> Self:
        if self.op not in ATEN_OPS:
            raise ValueError(f"aten.{self.op} is not allowed")
        return self


class Launch(Part):
    kernel: Count
    grid: Annotated[Sizes, Field(min_length=3)]  # A CUDA thread is a program, so it has six axes.
    arguments: tuple[Argument, ...]  # One for each parameter of the compiled kernel.


class Plan(Part):
    buffers: list[Buffer]
    kernels: list[str]  # Triton's IR, as the compiler's first stage leaves it.
    inputs: list[View]
    weights: list[tuple[Weight, View]]
    steps: Annotated[list[AtenCall | Launch], Field(max_length=MAX_STEPS)]
    outputs: list[View]
    tokens: tuple[Count, Count] | None = None  # The least and most for which its symbols hold.

    @model_validator(mode="after")
    def _refers_to_its_own_parts(self) -> Self:
        if any(view.buffer >= len(self.buffers) for view in self._views()):
            raise ValueError("a view is of no buffer")
        if any(isinstance(s, Launch) and s.kernel >= len(self.kernels) for s in self.steps):
            raise ValueError("a launch is of no kernel")
        return self

    def _views(self) -> Iterator[View]:
        yield from (*self.inputs, *self.outputs, *(view for _, view in self.weights))
        for step in self.steps:
            for value in (
                [step.outputs, *step.arguments.values()]
                if isinstance(step, AtenCall)
                else [step.arguments]
            ):
                parts = value if isinstance(value, tuple) else [value]
                yield from (part for part in parts if isinstance(part, View))
