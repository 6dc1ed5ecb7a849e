"""The half of L0 that runs none of the candidate, and so needs no runner."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from pyflakes import checker, messages

from farm.languages.python import certain
from farm.schema.errors import Failure, Halt, rejection
from farm.sources.source import MAIN, PARSE_ERRORS, Source, at_line, in_file, parsing

# What a forgotten import looks like.
_MODULE_ALIASES = {"tl", "triton", "torch", "nn", "F", "math", "np", "libdevice", "load_inline"}
_NOT_PYTHON = "\nGive C++ to torch's `load_inline`. CUDA by itself must include kernel_farm.h"


class Checked(NamedTuple):
    fault: Failure | None  # Only what is certain. The rest is found by importing or running it.
    lacks_names: bool = False  # Even where that may do no harm.


def check(source: Source, entry_point: str) -> Checked:
    try:
        for path, text in source.overlay.items():
            if text and path.endswith(".py"):
                _parsed(text, path)
        tree = _parsed(source.text, MAIN)
        for name in certain.imports(tree):
            if name in source.helpers:
                _parsed(source.helpers[name], f"{name}.py")
        undefined = _undefined_names(tree, entry_point)
    except Halt as halt:
        return Checked(halt.failure)
    if not (undefined and (found := certain.first_evaluated(tree, entry_point, undefined))):
        return Checked(None, bool(undefined))
    where = at_line(MAIN, found.lineno, source.text.split("\n")[found.lineno - 1])
    if found.id in _MODULE_ALIASES:
        fault = Failure("rejected", f"{where}\n`{found.id}` is used but never imported", "import")
    else:
        fault = Failure("rejected", f"{where}\n`{found.id}` is not defined", "type")
    return Checked(fault, lacks_names=True)


def _parsed(text: str, path: str) -> ast.Module:
    """Less a leftover self-test and loose annotations, which may name anything and do no harm."""
    try:
        with parsing():
            tree = ast.parse(text)
            compile(tree, "candidate", "exec")
    except SyntaxError as error:
        where = at_line(path, error.lineno, error.text)
        advice = _NOT_PYTHON if text.lstrip().startswith(("#include", "__global__")) else ""
        raise rejection("syntax", f"{where}\nSyntaxError: {error.msg}{advice}") from None
    except PARSE_ERRORS:
        raise rejection("syntax", in_file(path, "the code is nested too deeply to parse")) from None
    tree.body = [node for node in tree.body if not _is_main_block(node)]
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    return tree


def _names_in(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Name(name) | ast.Attribute(attr=name) | ast.alias(name):
                yield name


def _undefined_names(tree: ast.Module, entry_point: str) -> set[tuple[int, int]]:
    """Their lines and columns. Importing would miss one that only a kernel's body uses."""
    used, definitions = {entry_point, "supports", *_names_in(tree)}, ast.FunctionDef | ast.ClassDef
    body = [node for node in tree.body if not isinstance(node, definitions) or node.name in used]
    try:
        with parsing():  # It parses annotations that are strings.
            found = checker.Checker(ast.Module(body, [])).messages
    except PARSE_ERRORS:  # Python itself has compiled it.
        return set()
    return {(one.lineno, one.col) for one in found if isinstance(one, messages.UndefinedName)}


def _is_main_block(node: ast.stmt) -> bool:
    match node:
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
            return not node.orelse
    return False
