"""The half of L0 that runs none of the candidate, and so needs no runner."""

import ast
from collections.abc import Iterator

from pyflakes import checker, messages

from farm.errors import Failure, Halt, rejection
from farm.source import PARSE_ERRORS, Source, at_line, in_file, parsing

# What a forgotten import looks like.
_MODULE_ALIASES = {"tl", "triton", "torch", "nn", "F", "math", "np", "libdevice", "load_inline"}
_NOT_PYTHON = "\nGive C++ to torch's `load_inline`. CUDA by itself must include kernel_farm.h"


def fault_in(source: Source, entry_point: str) -> Failure | None:
    try:
        for path, text in source.overlay.items():
            if text and path.endswith(".py"):
                _parsed(text, path)
        trees = {path: _parsed(text, path) for path, text in source.python.items()}
        used = {entry_point, "supports", *(n for tree in trees.values() for n in _names_in(tree))}
        for path, tree in trees.items():
            _refuse_undefined_names(tree, used, source.python[path], path)
    except Halt as halt:
        return halt.failure
    return None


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
        raise _too_deep(path) from None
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


def _refuse_undefined_names(tree: ast.Module, used: set[str], text: str, path: str) -> None:
    """Importing would miss a name that only a kernel's body uses."""
    definitions = ast.FunctionDef | ast.ClassDef
    tree.body = [n for n in tree.body if not isinstance(n, definitions) or n.name in used]
    try:
        with parsing():  # It parses annotations that are strings.
            found = checker.Checker(tree).messages
    except PARSE_ERRORS:
        raise _too_deep(path) from None
    undefined = [message for message in found if isinstance(message, messages.UndefinedName)]
    if undefined:
        first = min(undefined, key=lambda message: message.lineno)
        name = first.message_args[0]
        where = at_line(path, first.lineno, text.split("\n")[first.lineno - 1])
        if name in _MODULE_ALIASES:
            raise rejection("import", f"{where}\n`{name}` is used but never imported")
        raise rejection("type", f"{where}\n`{name}` is not defined")


def _too_deep(path: str) -> Halt:
    return rejection("syntax", in_file(path, "the code is nested too deeply to parse"))


def _is_main_block(node: ast.stmt) -> bool:
    match node:
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
            return not node.orelse
    return False
