"""The numbers in a candidate's text. They hint at the sizes and values where its behaviour changes.

Nothing is run, and a number that is missed or misread only changes what is tested.
"""

import ast
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from farm.sources.source import Source, parse

MAX_TEXT = 2**19  # Characters, over all of its files.
_LARGEST = 2.0**128
_MOST_MEANINGS = 8  # Of one name.
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.LShift: lambda value, bits: value << min(bits, 128),
    ast.Pow: lambda base, power: base ** max(-128, min(power, 128)),
}
_CONVERSIONS = {"constexpr", "float", "int", "float32", "int32", "int64"}
_WORD_BITS = 31  # A shift by so many takes a sign, or the high half of a word.
_NARROW_INTEGERS = {"int8": 2**7, "uint8": 2**8, "int16": 2**15, "uint16": 2**16}
_BOUNDING = re.compile(r"min(imum)?|max(imum)?|clamp\w*|clip|bisect\w*|range")
_PROGRAMS = {"program_id", "num_programs"}
_NATIVE_FILE = re.compile(r"\.(cuh?|c|cc|cpp|h|hpp)$")
_NATIVE_TEXT = re.compile(r"__global__|#include|Tensor\s+\w+\s*\(")
_NATIVE_COMMENT = re.compile(r"//[^\n]*")
_NUMBER = r"(?<![\w.])(?:0[xX][\da-fA-F]{1,16}|\d{1,40}\.?\d{0,40}(?:[eE][-+]?\d{1,3})?)"
_NATIVE_NUMBER = re.compile(rf"({_NUMBER})[uUlL]{{0,3}}(?: ?(<<|\*) ?({_NUMBER}))?")
_NATIVE_BLOCK_LIMIT = re.compile(rf"(?:blockIdx|gridDim)\.[xyz] ?(?:[<>]=?|[=!]=) ?({_NUMBER})")


@dataclass
class Constants:
    """By magnitude. An integer may be a size, an index or a value, and a float only a value."""

    every: set[float] = field(default_factory=set)
    host_limits: set[float] = field(default_factory=set)  # Compared or clamped with.
    kernel_limits: set[float] = field(default_factory=set)
    keys: set[float] = field(default_factory=set)  # Those of the limits that are tested for.
    program_limits: set[float] = field(default_factory=set)  # For a block's number, or their count.
    tabled: set[float] = field(default_factory=set)  # In the host's tuples and lists.

    @property
    def limits(self) -> set[float]:
        return self.host_limits | self.kernel_limits


def integers(numbers: Iterable[float]) -> list[int]:
    return sorted(number for number in numbers if isinstance(number, int))


def constants_in(source: Source) -> Constants:
    found, room = Constants(), MAX_TEXT
    for path, whole in (source.authored | source.packages).items():
        if (room := room - len(whole)) < 0:
            break
        if _NATIVE_FILE.search(path):
            _add_native(whole, found)
        elif path.endswith(".py") and (tree := parse(whole)):
            _Python(tree).add_to(found)
    return found


def _add_native(text: str, found: Constants) -> None:
    """C++ is not parsed, so any of its numbers may be a limit. It needs no build for a size."""
    for first, sign, second in _NATIVE_NUMBER.findall(_NATIVE_COMMENT.sub("", text)):
        numbers = _Python(None).values(parse(f"{first}{sign}{second}") or ast.Pass())
        for kind in (found.every, found.kernel_limits, found.keys):
            kind.update(numbers)
    for number in _NATIVE_BLOCK_LIMIT.findall(text):
        found.program_limits |= _Python(None).values(parse(number) or ast.Pass())


class _Python:
    def __init__(self, tree: ast.AST | None) -> None:
        self._tree = tree or ast.Pass()
        self._named: dict[str, set[float]] = defaultdict(set)
        self._programs = set(_PROGRAMS)  # And the names that are given their values.
        for name, value in _bindings(self._tree):
            if self._counts_programs(value):
                self._programs.add(name)
            if len(self._named[name]) < _MOST_MEANINGS:
                self._named[name] |= self._folded(value)

    def add_to(self, found: Constants) -> None:
        functions = (node for node in ast.walk(self._tree) if isinstance(node, ast.FunctionDef))
        in_kernels = {node for one in functions if _is_kernel(one) for node in ast.walk(one)}
        for node in ast.walk(self._tree):
            found.every |= self.values(node)
            limits = found.kernel_limits if node in in_kernels else found.host_limits
            for part in _limits_of(node):
                limits |= self.values(part)
            for part in _keys_of(node):
                limits |= self.values(part)
                found.keys |= self.values(part)
            if node in in_kernels and any(map(self._counts_programs, _limits_of(node))):
                found.program_limits.update(*map(self.values, _limits_of(node)))
            match node:
                case ast.Tuple(parts) | ast.List(parts) if node not in in_kernels:
                    found.tabled.update(*map(self.values, parts))
                case ast.BinOp(_, ast.RShift(), bits) if node in in_kernels:
                    limits.update(2**n for n in integers(self.values(bits)) if n < _WORD_BITS)
                case ast.Attribute(attr=name) if name in _NARROW_INTEGERS and node in in_kernels:
                    limits.add(_NARROW_INTEGERS[name])
                case ast.Constant(str(text)) if _NATIVE_TEXT.search(text):
                    _add_native(text, found)

    def values(self, node: ast.AST) -> set[float]:
        return {abs(value) for value in self._folded(node) if value}

    def _counts_programs(self, node: ast.AST, depth: int = 8) -> bool:
        match node if depth else None:
            case ast.Call(ast.Attribute(inner, "to")) | ast.BinOp(
                inner, ast.FloorDiv() | ast.Mod()
            ):
                return self._counts_programs(inner, depth - 1)
        return _last_name(getattr(node, "func", node)) in self._programs

    def _folded(self, node: ast.AST, depth: int = 8) -> set[float]:
        """The numbers that it may stand for, if it is made of numbers alone."""
        match node if depth else None:
            case ast.Constant(int(number) | float(number)) if not isinstance(number, bool):
                return {number} if abs(number) < _LARGEST else set()
            case ast.Name(name) | ast.Attribute(attr=name):
                return self._named.get(name, set())
            case ast.Module([ast.Expr(inner)]):
                return self._folded(inner, depth - 1)
            case ast.UnaryOp(ast.USub(), inner):
                return {-value for value in self._folded(inner, depth - 1)}
            case ast.Call(function, [inner]) if _last_name(function) in _CONVERSIONS:
                return self._folded(inner, depth - 1)
            case ast.BinOp(left, kind, right) if type(kind) in _ARITHMETIC:
                lefts, rights = (self._folded(side, depth - 1) for side in (left, right))
                pairs = [(a, b) for a in sorted(lefts) for b in sorted(rights)][:_MOST_MEANINGS]
                return {value for a, b in pairs for value in _applied(type(kind), a, b)}
        return set()


def _applied(kind: type, left: float, right: float) -> list[float]:
    try:
        result = _ARITHMETIC[kind](left, right)
        return [result] if -_LARGEST < result < _LARGEST else []
    except (ArithmeticError, TypeError, ValueError):
        return []


def _bindings(tree: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Scopes are ignored, so that a keyword argument reaches the kernel's parameter."""
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
                yield from zip(map(_last_name, names), values, strict=False)
            case ast.Assign([name], value) | ast.AnnAssign(name, _, ast.expr() as value):
                yield _last_name(name), value
            case ast.keyword(str(keyword), value):
                yield keyword, value
            case ast.arguments(args=parameters, defaults=values):
                yield from zip((p.arg for p in parameters[::-1]), values[::-1], strict=False)


def _limits_of(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Compare(left, _, others):
            return [left, *others]
        case ast.Call(function, arguments, named) if _BOUNDING.fullmatch(_last_name(function)):
            bounds = arguments[:2] if _last_name(function) == "range" else arguments
            return [*bounds, *(keyword.value for keyword in named)]
        case ast.BinOp(_, ast.Mod() | ast.BitAnd(), right):
            return [right]
        case ast.Slice(lower, upper):
            return [end for end in (lower, upper) if end]
    return []


def _keys_of(node: ast.AST) -> list[ast.expr]:
    parts: list[Any] = []
    match node:
        case ast.Compare(left, [ast.Eq() | ast.NotEq() | ast.In() | ast.NotIn()], [right]):
            parts = [left, right]
        case ast.Dict(keys):
            parts = [key for key in keys if key]
        case ast.MatchValue(value):
            parts = [value]
    return [leaf for part in parts for leaf in _leaves(part)]


def _leaves(node: ast.expr) -> list[ast.expr]:
    """A collection's members, and the divisor of a remainder."""
    match node:
        case ast.Tuple(parts) | ast.List(parts) | ast.Set(parts):
            return parts
        case ast.BinOp(_, ast.Mod(), right):
            return [right]
    return [node]


def _is_kernel(function: ast.FunctionDef) -> bool:
    names = (_last_name(getattr(one, "func", one)) for one in function.decorator_list)
    return not {"jit", "prim_func", "macro"}.isdisjoint(names)


def _last_name(node: ast.AST) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")
