"""Interpreted `while` loops that cannot end, told apart from those that are only slow here.

A loop is endless once the variables that steer it repeat, unless memory steers it too: it may then
be waiting for another program, which a GPU runs beside it.
"""

import ast
from typing import Any

import triton.language as tl
from triton.runtime import interpreter

from farm.patching.triton import INTERPRETER_REWRITER, INTERPRETER_TURNS
from farm.schema.errors import rejection

_READS_NO_MEMORY = {
    "cdiv", "max", "maximum", "min", "minimum", "num_programs", "program_id", "to", "where",
}  # fmt: skip


class Turns:
    """Of one run of a loop."""

    def __init__(self, header: str, steering: list[str]) -> None:
        self._header, self._steering = header, steering
        self._seen: set[tuple[object, ...]] = set()

    def end(self, variables: dict[str, Any]) -> None:
        state = tuple(_value(variables.get(name)) for name in self._steering)
        if state in self._seen:
            advice = "its condition's values repeat. Check its step"
            raise rejection("timeout", f"the loop `{self._header}` never ends: {advice}")
        self._seen.add(state)


class _Rewriter(interpreter.ASTTransformer):
    def visit_While(self, loop: ast.While) -> list[ast.stmt]:
        header, steering = f"while {ast.unparse(loop.test)}", _steering(loop)
        self.generic_visit(loop)
        if steering is None:
            return [loop]
        turns = f"_farm_turns_{loop.lineno}"
        loop.body.append(_statement(f"{turns}.end(locals())", loop))
        return [_statement(f"{turns} = _FarmTurns({header!r}, {steering})", loop), loop]


def install() -> None:
    INTERPRETER_REWRITER.replace(_Rewriter())
    INTERPRETER_TURNS.replace(Turns)  # A rewritten kernel gets that module's globals.


def _steering(loop: ast.While) -> list[str] | None:
    """The variables that the loop sets and its condition depends on. None if memory may count."""
    parts: list[ast.AST] = [loop.test]
    while more := [
        statement
        for statement in loop.body
        if statement not in parts
        and _names([statement], ast.Store) & _names(parts, ast.expr_context)
    ]:
        parts += more
    calls = (node for part in parts for node in ast.walk(part) if isinstance(node, ast.Call))
    if any(ast.unparse(call.func).rpartition(".")[2] not in _READS_NO_MEMORY for call in calls):
        return None
    return sorted(_names(parts, ast.Store))


def _names(parts: list[ast.AST], use: type[ast.expr_context]) -> set[str]:
    nodes = (node for part in parts for node in ast.walk(part))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def _statement(text: str, place: ast.stmt) -> ast.stmt:
    [statement] = ast.parse(text).body
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement


def _value(variable: object) -> object:
    """What is no tensor never counts as repeated."""
    return variable.handle.data.tobytes() if isinstance(variable, tl.tensor) else object()
