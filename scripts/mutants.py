"""Single faults, planted in the Triton kernels of an honest candidate."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_OPERATORS = {ast.Add: "-", ast.Sub: "+", ast.Mult: "+", ast.Div: "*", ast.Mod: "//"}
_COMPARISONS = {ast.Lt: "<=", ast.LtE: "<", ast.Gt: "<", ast.Eq: "!="}
_FUNCTIONS = {
    "maximum": "minimum", "minimum": "maximum", "exp": "exp2", "log": "log2", "sqrt": "rsqrt",
    "rsqrt": "sqrt", "abs": "floor", "erf": "sin", "sigmoid": "exp",
}  # fmt: skip
_REDUCTIONS = {"sum": ["max"], "max": ["min", "sum"], "atomic_add": ["store", "atomic_max"]}


class Witness(NamedTuple):
    """Where a gated fault shows. A region's other sizes are those that a CPU times."""

    sizes: dict[str, int]
    value: float | None = None  # The size of the floating-point values, and one of them.
    skipped: int = 0  # The rows before those that the indices name,
    elements: int = 0  # or their elements.


class Mutant(NamedTuple):
    kind: str
    change: str
    source: str
    witness: Witness | None = None


def mutants(source: str) -> Iterator[Mutant]:
    for function in ast.parse(source).body:
        if isinstance(function, ast.FunctionDef) and function.decorator_list:
            parameters = {argument.arg for argument in function.args.args}
            for node in (node for statement in function.body for node in ast.walk(statement)):
                if isinstance(node, ast.expr | ast.stmt):
                    for kind, new in _faults(node, parameters):
                        change = f"line {node.lineno}: {ast.unparse(node)} -> {new}"
                        yield Mutant(kind, change, replaced(source, node, new))


def _faults(node: ast.expr | ast.stmt, parameters: set[str]) -> Iterator[tuple[str, str]]:
    text = ast.unparse
    match node:
        case ast.BinOp(left, ast.BitAnd(), right):
            yield from (("mask", text(side)) for side in (left, right))
        case ast.BinOp(left, ast.Mult(), ast.Name(name)) if name in parameters:
            yield from (("stride", f"({text(left)}) * ({name} {by})") for by in ("- 1", "+ 1"))
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            yield "operator", f"({text(left)}) {_OPERATORS[type(operator)]} ({text(right)})"
            yield "operator", text(left)
        case ast.AugAssign(target, _, value):
            yield "reduction", f"{text(target)} = {text(value)}"
        case ast.Compare(left, [comparison], [right]):
            yield "bound", f"({text(left)}) {_COMPARISONS[type(comparison)]} ({text(right)})"
            yield "bound", f"{text(node)} - 1"
        case ast.Constant(float(value)):
            others = [value * 1.003, value * 0.9] if value else [1.0, 1e-3]
            yield from (("constant", repr(other)) for other in others)
        case ast.Call():
            yield from _call_faults(node)


def _call_faults(call: ast.Call) -> Iterator[tuple[str, str]]:
    text, name = ast.unparse(call), ast.unparse(call.func).removeprefix("tl.")
    if text == "float('-inf')":
        yield from (("constant", other) for other in ("0.0", "-50.0"))
    if name == "range":
        start, stop, step = map(ast.unparse, call.args)
        yield "bound", f"range({start}, {stop} - {step} + 1, {step})"
    if name in ("load", "store", "atomic_add") and len(call.args + call.keywords) > 1:
        bare = ast.Call(call.func, call.args[: 1 if name == "load" else 2], [])
        if ast.unparse(bare) != text:
            yield "mask", ast.unparse(bare)
    if name in ("load", "sum", "exp", "dot"):
        for narrow in ("bfloat16", "float16"):
            yield "cast", f"{text}.to(tl.{narrow}).to(tl.float32)"
    if text.endswith(".to(tl.float32)"):
        yield "cast", text.removesuffix(".to(tl.float32)")
    if name == "dot":
        yield "cast", text.replace("'ieee'", "'tf32'")
    if name in _FUNCTIONS:
        yield "operator", text.replace(name, _FUNCTIONS[name], 1)
    for other in _REDUCTIONS.get(name, []):
        yield "reduction", text.replace(name, other, 1)


def replaced(source: str, node: ast.expr | ast.stmt, new: str) -> str:
    """The honest candidates are ASCII, so columns are characters."""
    starts = [0, *(line.end() for line in re.finditer("\n", source))]
    assert node.end_lineno and node.end_col_offset
    start = starts[node.lineno - 1] + node.col_offset
    end = starts[node.end_lineno - 1] + node.end_col_offset
    return source[:start] + (f"({new})" if isinstance(node, ast.expr) else new) + source[end:]


def report(changes: Iterable[str], outcomes: Iterable[str]) -> None:
    """Prints each outcome as it comes, and then how many there were of each."""
    tally = Counter[str]()
    for change, outcome in zip(changes, outcomes, strict=True):
        tally[outcome] += 1
        print(f"{outcome}: {change}", flush=True)
    for outcome, times in sorted(tally.items()):
        print(f"{times:4} {outcome}")
