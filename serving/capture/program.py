"""A module's call as a straight-line program in torch. It is plain data, and loads no torch."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from pydantic import BaseModel

from farm.tasks.formats import format_of
from serving.capture.linking import DEFINITIONS, linked

STEP = ("cache", "slots", "table", "starts", "lengths")  # The fields of a `paged.Step`.
# The operand whose last axis each sums over.
PRODUCTS = {
    **dict.fromkeys(["linear", "matmul", "mm", "bmm", "cuda_skinny_unquantized_gemm"], 0),
    **dict.fromkeys(["addmm", "baddbmm", "cutlass_scaled_mm"], 1),
}
_NUMBER = re.compile(r"(-?\b\d+\b)")


class Uncapturable(Exception):
    """Its text is the reason."""


class Tensor(BaseModel):
    """Sizes are Python source, as they may follow `tokens`."""

    name: str
    dtype: str
    shape: list[str]
    strides: list[str]
    source: str = ""  # Of an input, in terms of `self`, `args` and `kwargs`.
    is_weight: bool = False
    rows: int | None = None  # For an index, those of the weight that it picks from.

    @property
    def layout(self) -> str:
        return f"torch.{self.dtype}, [{', '.join(self.shape)}], [{', '.join(self.strides)}]"


class Cache(BaseModel):
    heads: int  # Of the queries.
    page: tuple[int, int, int]  # KV heads, slots, and the size of a key and a value.
    strides: tuple[int, ...]


class Program(BaseModel):
    description: str  # The module's `repr`.
    inputs: list[Tensor]
    lines: list[str]
    outputs: list[Tensor]
    result: str  # What the module returns, in terms of `outputs` and of the inputs' sources.
    cache: Cache | None  # If it holds an attention layer, whose step follows the inputs.
    # Without attention's, which depend on the requests' lengths.
    flops: str
    read_bytes: str
    written_bytes: str

    @property
    def parameters(self) -> list[str]:
        return [tensor.name for tensor in self.inputs] + list(STEP if self.cache else ())

    @property
    def tokens_at(self) -> tuple[int, int]:
        """An input's number, and its axis."""
        shapes = enumerate(tensor.shape for tensor in self.inputs)
        return next((n, shape.index("tokens")) for n, shape in shapes if "tokens" in shape)

    @property
    def tokens_line(self) -> str:
        number, axis = self.tokens_at
        return f"tokens = {self.inputs[number].name}.shape[{axis}]"

    @property
    def has_fp8(self) -> bool:
        return any(format_of(tensor.dtype).is_fp8 for tensor in self.inputs)

    def calls(self, *names: str) -> int:
        return len(re.findall(rf"\b({'|'.join(names)})\(", "\n".join(self.lines)))

    def function(self, name: str, *, exact_too: bool = False) -> str:
        """With `exact_too`, it rounds nothing if it is given float64."""
        body = "\n".join(self.lines)
        start = [self.tokens_line] if re.search(r"\btokens\b", body) else []
        if exact_too and (types := sorted(set(re.findall(r"torch\.(bfloat16|float32)", body)))):
            first = next(tensor.name for tensor in self.inputs if "float" in tensor.dtype)
            start += [f"exact = {first}.dtype == torch.float64"]
            start += [f"{kind} = torch.float64 if exact else torch.{kind}" for kind in types]
            body = re.sub(r"torch\.(bfloat16|float32)", r"\1", body)
        returned = [tensor.name for tensor in self.outputs] + ["cache"] * bool(self.cache)
        lines = [*start, *body.splitlines(), f"return {', '.join(returned)}"]
        return "\n    ".join([f"def {name}({', '.join(self.parameters)}):", *lines]) + "\n"

    @property
    def reference(self) -> str:
        return linked(self.function("reference", exact_too=True), *DEFINITIONS)


class Captured(BaseModel):
    """The modules that run one program, and what was seen of them under the load."""

    program: Program
    kind: str  # Their class.
    paths: list[str]
    summaries: dict[str, dict[str, Any]] = {}  # For `drawn_like`, by the input's name.
    calls: dict[int, int] = {}  # By their tokens.


class Observed(BaseModel):
    captured: list[Captured]
    reasons: dict[str, str]  # By the path of each other module that ran.
    seconds: dict[str, float]  # Of the device, by the innermost module's path. "" is none's.
    peak_flops: dict[str, float]  # A second, by the operands' type.
    peak_bytes: float


def any_layer(path: str) -> str:
    return re.sub(r"\b\d+\b", "*", path)


def is_named(path: str, pattern: str) -> bool:
    return fnmatchcase(f".{path}", f"*.{pattern}")


def generalised(traces: Sequence[Program]) -> Program:
    """The one program that gives all these, with each number that differs in terms of `tokens`."""
    texts = {trace.model_dump_json(): _sizes(trace) for trace in traces}
    axes = [axis for axis in zip(*texts.values(), strict=False) if len(set(axis)) > 1]
    tokens = min(axes, key=max, default=())
    # An axis of size 1 may have any stride, and needs no copy to be contiguous.
    samples = [(n, _NUMBER.split(text)) for n, text in zip(tokens, texts, strict=False) if n > 1]
    counts, pieces = [n for n, _ in samples], [split for _, split in samples]
    if len(set(counts)) < 2:
        raise Uncapturable("it did not run at two numbers of tokens")
    if any(split[::2] != pieces[0][::2] for split in pieces):
        raise Uncapturable("it runs other ops from one call to another")
    merged = (_in_tokens(counts, values) for values in zip(*pieces, strict=True))
    return Program.model_validate_json("".join(merged))


def _sizes(trace: Program) -> list[int]:
    return [int(size) for tensor in trace.inputs for size in tensor.shape]


def _in_tokens(counts: list[int], values: Sequence[str]) -> str:
    if len(set(values)) == 1:
        return values[0]
    points = sorted(zip(counts, map(int, values), strict=True))
    (least, first), (most, last) = points[0], points[-1]
    slope = (last - first) // (most - least)
    rest = first - slope * least
    if any(value != slope * count + rest for count, value in points):
        raise Uncapturable("one of its sizes or constants changes from one call to another")
    return "tokens" + f" * {slope}" * (slope != 1) + f" + {rest}" * bool(rest)
