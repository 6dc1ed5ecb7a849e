"""KernelBench runs a candidate among its task's globals, and some use its constants."""

import ast
import contextlib
from collections.abc import Iterator

from pyflakes import checker, messages

from farm.sources.source import PARSE_ERRORS, Source, parse, parsing


def with_constants(candidate: Source, task: Source) -> Source:
    """Those that it lacks are added at its end, so that its lines keep their numbers."""
    own, tasks = parse(candidate.text), parse(task.text)
    if not (own and tasks):
        return candidate
    try:
        with parsing():
            found = checker.Checker(own).messages
    except PARSE_ERRORS:
        return candidate
    lacked = {one.message_args[0] for one in found if isinstance(one, messages.UndefinedName)}
    given = ((t, n.value) for n in tasks.body if isinstance(n, ast.Assign) for t in n.targets)
    last = {name: value for pair in given for name, value in _bindings(*pair) if name in lacked}
    lines = [
        f"{name} = {ast.unparse(value)}\n" for name, value in last.items() if _is_literal(value)
    ]
    if not lines:
        return candidate
    return candidate.model_copy(
        update={"text": "".join([candidate.text, "\n# The task's.\n", *lines])}
    )


def _bindings(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    match target, value:
        case ast.Name(name), _:
            yield name, value
        case ast.Tuple(names), ast.Tuple(values) if len(names) == len(values):
            for pair in zip(names, values, strict=True):
                yield from _bindings(*pair)


def _is_literal(value: ast.expr) -> bool:
    with contextlib.suppress(ValueError, TypeError):
        ast.literal_eval(value)
        return True
    return False
