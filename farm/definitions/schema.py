"""A definition and its workloads, as the two benchmarks write them."""

import ast
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, model_validator

from farm.sources.source import parsing

Dtype = Literal[
    "float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu",
    "float4_e2m1fn_x2", "int64", "int32", "int16", "int8", "uint8", "bool",
]  # fmt: skip
MAX_WORKLOADS = 256
_MAX_SIZE = 2**63
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Mod: operator.mod,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv,
    ast.Pow: lambda base, power: base ** min(power, 64),
}  # fmt: skip


def _torchs_name(dtype: object) -> object:
    """Both benchmarks give an FP4 tensor's shape in bytes, under either name."""
    return "float4_e2m1fn_x2" if dtype == "float4_e2m1" else dtype


class Axis(BaseModel):
    type: Literal["const", "var", "expr"]
    value: NonNegativeInt | None = None
    expression: str | None = Field(default=None, max_length=200)


class Declared(BaseModel):
    shape: list[Annotated[str, Field(max_length=200)]] | None  # None for a Python number.
    dtype: Annotated[Dtype, BeforeValidator(_torchs_name)]

    def dimensions(self, sizes: dict[str, int]) -> tuple[int, ...]:
        return tuple(sizes[n] if n in sizes else size_of(n, sizes) for n in self.shape or [])


class Definition(BaseModel):
    name: str = Field(pattern=r"^[^/\x00]{1,200}$")
    axes: dict[str, Axis]
    inputs: dict[str, Declared]
    outputs: dict[str, Declared]
    reference: str
    custom_inputs_entrypoint: str | None = None
    op_type: str | None = Field(default=None, exclude_if=lambda kind: kind != "sampling")

    def holds_probabilities(self, name: str) -> bool:
        """As FlashInfer-Bench tells."""
        return (self.op_type, name) == ("sampling", "probs")

    def sizes(self, workload: "Workload") -> dict[str, int]:
        sizes: dict[str, int] = {}
        for name, axis in sorted(self.axes.items(), key=lambda item: item[1].type == "expr"):
            if axis.expression:
                sizes[name] = size_of(axis.expression, sizes)
            elif (size := workload.axes.get(name, axis.value)) is None:
                raise ValueError(f"the workload {workload.uuid} gives no size for the axis {name}")
            else:
                sizes[name] = size
        return sizes


class Drawn(BaseModel):
    type: Literal["random", "custom"]


class Scalar(BaseModel):
    type: Literal["scalar"]
    value: bool | int | float


class Stored(BaseModel):
    type: Literal["safetensors"]
    path: str
    tensor_key: str


class Workload(BaseModel):
    model_config = ConfigDict(extra="allow")  # A trace gives it back whole.
    uuid: str
    axes: dict[str, NonNegativeInt]
    inputs: dict[str, Annotated[Drawn | Scalar | Stored, Field(discriminator="type")]]

    def input(self, name: str) -> Drawn | Scalar | Stored:
        return self.inputs.get(name, Drawn(type="random"))


class Problem(BaseModel):
    """A definition as a task's source, with all that it needs."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    definition: Definition
    workloads: list[Workload] = Field(min_length=1, max_length=MAX_WORKLOADS)
    blobs: dict[str, bytes] = {}  # Safetensors files, by the paths that the workloads give.
    digests: dict[str, str] = Field(default={}, exclude_if=operator.not_)  # Instead, if large.

    def labels(self) -> list[str]:
        """One for each workload. Those that differ only in their ids are one shape."""
        kinds: dict[str, list[object]] = {}
        labels = []
        for workload in self.workloads:
            axes = " ".join(f"{name}={size}" for name, size in workload.axes.items())[:200]
            if workload.inputs not in (seen := kinds.setdefault(axes, [])):
                seen.append(workload.inputs)
            number = seen.index(workload.inputs) + 1
            labels.append((axes or "the task's shape") + (f" ({number})" if number > 1 else ""))
        return labels

    @model_validator(mode="after")
    def _has_every_size(self) -> Self:
        declared = [*self.definition.inputs.values(), *self.definition.outputs.values()]
        for sizes in map(self.definition.sizes, self.workloads):
            for tensor in declared:
                tensor.dimensions(sizes)
        return self


@lru_cache(1024)
def _parsed(expression: str) -> ast.expr:
    with parsing():
        return ast.parse(expression, mode="eval").body


def size_of(expression: str, sizes: dict[str, int]) -> int:
    def value(node: ast.AST) -> float:
        match node:
            case ast.Constant(int(number) | float(number)):
                return number
            case ast.Name(name) if name in sizes:
                return sizes[name]
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, kind, right) if type(kind) in _OPERATORS:
                if abs(result := _OPERATORS[type(kind)](value(left), value(right))) < _MAX_SIZE:
                    return result
        raise ArithmeticError

    try:
        if (size := value(_parsed(expression))) == int(size) >= 0:
            return int(size)
    except (SyntaxError, ArithmeticError, TypeError):
        pass
    raise ValueError(f"{expression!r} is not a size: use axes, numbers and arithmetic")
