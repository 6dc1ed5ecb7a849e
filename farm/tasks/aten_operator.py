"""An ATen operator of BackendBench's, whose traced calls are its shapes."""

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch

from farm.definitions.backendbench import ENTRY_POINT, STRIDED, Calls, calling
from farm.definitions.schema import MAX_WORKLOADS
from farm.schema.config import Device, ServingSetup
from farm.schema.errors import invalid_task
from farm.sources.source import Source, parse
from farm.tasks.definition import CHEAP_ELEMENTS
from farm.tasks.execution import execute
from farm.tasks.info import OWN, Shape
from farm.tasks.inputs import families
from farm.tasks.task import IMPORTED_RARE, ImportedTask
from farm.tasks.tensors import leaves_in, map_leaves

_NAMES: dict[str, Any] = {
    "bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "f64": torch.float64,
    "i8": torch.int8, "i16": torch.int16, "i32": torch.int32, "i64": torch.int64,
    "u8": torch.uint8, "b8": torch.bool, "inf": math.inf,
}  # fmt: skip
_OF_TORCH = torch.dtype | torch.layout | torch.memory_format
_GPU = torch.device("cuda")


@dataclass(frozen=True)
class _Tensor:
    size: list[int]
    dtype: torch.dtype
    stride: list[int] | None = None

    def drawn(self, device: Device) -> Any:
        """In BackendBench's ranges."""
        stride = self.stride or torch.empty(self.size, device="meta").stride()
        span = 1 + sum((size - 1) * step for size, step in zip(self.size, stride, strict=True))
        low, high = (0, 1) if self.dtype.is_floating_point else (None, None)
        count = span if all(self.size) else 0
        flat = torch.testing.make_tensor(count, dtype=self.dtype, device=device, low=low, high=high)
        view = flat.as_strided(self.size, stride)
        is_dense = torch.empty_like(view, device="meta").stride() == view.stride()
        return view if is_dense else (STRIDED, flat, tuple(self.size), tuple(stride))


class OperatorTask(ImportedTask):
    requires = tolerance = check_outputs = None

    def __init__(self, source: Source) -> None:
        task = Calls.model_validate_json(source.text)
        self._operator = task.operator
        try:
            reduce(getattr, self._operator.split("."), torch.ops).overloadpacket  # noqa: B018
        except AttributeError:
            raise invalid_task(f"torch has no operator {self._operator}") from None
        self._calls = {_label(number, text): _read(text) for number, text in enumerate(task.calls)}
        self.families, self.rare_families = list(families.IMPORTED), list(IMPORTED_RARE)

    def shapes(self, device: Device, setup: ServingSetup | None) -> list[Shape]:
        """The smallest with several values first. Of too many, a sample from all their sizes."""
        elements = {}
        for label, call in self._calls.items():
            counts = [math.prod(tensor.size) for tensor in leaves_in(_Tensor, call)]
            if 0 not in counts or max(counts) > 1:  # Otherwise no kernel need run.
                elements[label] = sum(counts)
        if not elements:
            raise invalid_task(f"every call of {self._operator} is on empty tensors")
        labels = sorted(elements, key=lambda label: (elements[label] < 2, elements[label]))
        if (count := len(labels)) > MAX_WORKLOADS:
            labels = [labels[n * (count - 1) // (MAX_WORKLOADS - 1)] for n in range(MAX_WORKLOADS)]
        most = max(CHEAP_ELEMENTS[device], elements[labels[0]])
        return [Shape(label, timed=True, cheap=elements[label] <= most) for label in labels]

    def draw(self, shape: Shape, device: Device, pattern: str = OWN) -> list[Any]:
        call = map_leaves(torch.device, lambda _: torch.device(device), self._calls[shape.label])
        return map_leaves(_Tensor, lambda tensor: tensor.drawn(device), call)

    def init_arguments(self) -> list[Any]:
        return []

    def build(self, init_arguments: list[Any]) -> Callable[..., Any]:
        return execute(self.as_candidate())[ENTRY_POINT]

    def as_candidate(self) -> Source:
        return Source(text=calling(f"torch.ops.{self._operator}"))


def _label(number: int, text: str) -> str:
    words = text.removeprefix("(").removesuffix(")").removesuffix(", {}")
    return words if len(words) < 200 else f"{words[:180]}... ({number + 1})"


def _read(text: str) -> list[Any]:
    """Its arguments, and then a dict of those with names. BackendBench would `eval` the text."""

    def value(node: ast.AST) -> Any:
        match node:
            case ast.Constant("cuda" | "cuda:0") | ast.Call(ast.Attribute(attr="device")):
                return _GPU
            case ast.Constant(str(word)) if word.startswith("torch.device("):
                return _GPU
            case ast.Constant(str(word)) | ast.Name(word) if word in _NAMES:
                return _NAMES[word]
            case ast.Constant(constant):
                return constant
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.Attribute(ast.Name("torch" | "th"), name):
                if isinstance(found := getattr(torch, name), _OF_TORCH):
                    return found
            case ast.List(items) | ast.Tuple(items):
                return list(map(value, items))
            case ast.Dict(keys, items):
                return {
                    ast.literal_eval(k): value(x) for k, x in zip(keys, items, strict=True) if k
                }
            case ast.Call(ast.Name("T"), given, named):
                return _Tensor(*map(value, given), **{str(k.arg): value(k.value) for k in named})
        raise ValueError(f"{ast.unparse(node)[:80]} is not a value that the farm knows")

    try:
        match parse(text.strip().strip("'\"")):
            case ast.Module([ast.Expr(ast.Tuple([ast.Tuple() as given, ast.Dict() as named]))]):
                return [*value(given), value(named)]
        raise ValueError("it is not a tuple of arguments and a dict")
    except (ValueError, TypeError, AttributeError) as error:
        raise invalid_task(f"the call {text[:200]} cannot be read: {error}") from None
