"""The half of L0 that runs none of the candidate, and so needs no runner."""

import ast
import warnings

from pyflakes import checker, messages

from farm.errors import Failure, Halt, rejection
from farm.source import PARSE_ERRORS, Source

# What a forgotten import looks like.
_MODULE_ALIASES = {"tl", "triton", "torch", "nn", "F", "math", "np", "libdevice", "load_inline"}
_NOT_PYTHON = "\nA candidate is a Python file: give CUDA or C++ source to torch's `load_inline`"
_MAIN_TEST = "__name__ == '__main__'"


def fault_in(source: Source, entry_point: str) -> Failure | None:
    try:
        check_text(source.text, entry_point=entry_point)
        for name, text in source.helpers.items():
            check_text(text, file=f"{name}.py, ")
    except Halt as halt:
        return halt.failure
    return None


def check_text(text: str, *, file: str = "", entry_point: str | None = None) -> None:
    """Without running it. Importing would miss a name that only a kernel's body uses."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            compile(tree, "candidate", "exec")
        _keep_what_runs(tree, entry_point)
        found = checker.Checker(tree).messages
    except SyntaxError as error:
        where = f"{file}line {error.lineno}: {(error.text or '').strip()[:200]}"
        advice = _NOT_PYTHON if text.lstrip().startswith(("#include", "__global__")) else ""
        raise rejection("syntax", f"{where}\nSyntaxError: {error.msg}{advice}") from None
    except PARSE_ERRORS:
        raise rejection("syntax", f"{file}the code is nested too deeply to parse") from None
    undefined = [message for message in found if isinstance(message, messages.UndefinedName)]
    if undefined:
        first = min(undefined, key=lambda message: message.lineno)
        name = first.message_args[0]
        where = f"{file}line {first.lineno}: {text.split(chr(10))[first.lineno - 1].strip()[:200]}"
        if name in _MODULE_ALIASES:
            raise rejection("import", f"{where}\n`{name}` is used but never imported")
        raise rejection("type", f"{where}\n`{name}` is not defined")


def _keep_what_runs(tree: ast.Module, entry_point: str | None) -> None:
    """A leftover self-test or a loose annotation may name anything, and harms no kernel."""
    tree.body = [node for node in tree.body if not _is_main_block(node)]
    used = {entry_point, "supports"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            used.add(node.id)
        elif isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    if entry_point:
        definitions = ast.FunctionDef | ast.ClassDef
        tree.body = [n for n in tree.body if not isinstance(n, definitions) or n.name in used]


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) == _MAIN_TEST
