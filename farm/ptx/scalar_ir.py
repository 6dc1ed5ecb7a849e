"""Writes the text of a kernel in Triton's IR, on scalars alone."""

import itertools
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple


class Unsupported(Exception):
    """PTX that has no such form."""

    def __init__(self, line: str, what: str) -> None:
        super().__init__(f"{line}\n{what}".strip())


class Value(NamedTuple):
    name: str
    type: str  # Such as "i32" or "bf16".
    literal: float | None = None


TRUE = Value("%true", "i1", 1)


def _listed(values: list[Value]) -> str:
    return ", ".join(value.name for value in values)


class ScalarIr:
    def __init__(self) -> None:
        self.line = ""  # Of the source, for the ops that follow.
        self._lines = ["tt.func public @thread() {", f"{TRUE.name} = arith.constant true"]
        self._numbers, self._places = itertools.count(), dict[str, int]()

    def text(self) -> str:
        places = (f"#loc{n} = loc({place}:0)" for place, n in self._places.items())
        return "\n".join([*places, *self._lines, "}"])

    def new(self, kind: str) -> Value:
        return Value(f"%{next(self._numbers)}", kind)

    def write(self, text: str) -> None:
        if found := re.match(r"(\S+), line (\d+)", self.line):
            number = self._places.setdefault(f'"{found[1]}":{found[2]}', len(self._places))
            text += f" loc(#loc{number})" * (not text.endswith("{"))
        self._lines.append(text)

    def op(self, name: str, kind: str, *operands: Value, attributes: str = "") -> Value:
        result = self.new(kind)
        self.write(f"{result.name} = {name} {_listed(list(operands))} {attributes} -> {kind}")
        return result

    def constant(self, literal: float, kind: str) -> Value:
        """A float is written as its bits in float64, which holds any of them."""
        if kind[0] == "i":
            word, printed = str(literal), kind
        else:
            word, printed = f"0x{struct.pack('>d', literal).hex()}", "f64"
        return self.op(f"arith.constant {word}", printed)._replace(type=kind, literal=literal)

    def negation(self, condition: Value) -> Value:
        return self.op("arith.xori", "i1", condition, TRUE)

    def all_of(self, *conditions: Value) -> Value:
        unknown = [condition for condition in conditions if condition != TRUE] or [TRUE]
        return reduce(lambda a, b: self.op("arith.andi", "i1", a, b), unknown)

    def any_of(self, *conditions: Value) -> Value:
        return reduce(lambda a, b: self.op("arith.ori", "i1", a, b), conditions)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.op("arith.select", a.type, condition, a, b)

    @contextmanager
    def loop(self, runs: Value, starts: list[Value]) -> Iterator["Loop"]:
        self.write(f"scf.if {runs.name} {{")
        yield Loop(self, starts, self._lines)
        self.write("}")


class Loop:
    def __init__(self, ir: ScalarIr, starts: list[Value], lines: list[str]) -> None:
        self._ir, self._lines, self._header = ir, lines, len(lines)
        self.parameters = [ir.new(start.type) for start in starts]
        pairs = (f"{a.name} = {b.name}" for a, b in zip(self.parameters, starts, strict=True))
        ir.write(f"scf.while ({', '.join(pairs)}) {{")

    def test(self, goes_on: Value, kept: list[Value]) -> list[Value]:
        """Ends its first part. Gives what the `kept` values are after the loop."""
        results = [self._ir.new(value.type) for value in kept]
        if results:
            self._lines[self._header] = f"{_listed(results)} = {self._lines[self._header]}"
        self._ir.write(f"scf.condition({goes_on.name}) {_listed(kept)}")
        self._ir.write("} do {")
        return results

    def repeat(self, values: list[Value]) -> None:
        self._ir.write(f"scf.yield {_listed(values)}")
        self._ir.write("}")
