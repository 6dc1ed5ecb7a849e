"""Makes a piece of code stand alone, by putting before it the definitions that it needs.

`parts/` holds those of references, baselines and starters. Its files are only ever read as text.
"""

import ast
import symtable
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from farm.sources.source import tree_of

_ROOT = Path(__file__).parents[2]
_OWN_PACKAGES = ("farm.", "serving.")  # What a module imports from these, a later one must define.


def part(name: str) -> str:
    return f"serving.capture.parts.{name}"


DEFINITIONS = (part("definitions"), "farm.tasks.wide")


def linked(code: str, *modules: str) -> str:
    """Each name is taken from the first of the modules that has it."""
    known = {name: text for m in reversed(modules) for name, text in definitions_in(m).items()}
    texts: list[str] = []

    def include(text: str) -> None:
        for name in sorted(_globals_in(symtable.symtable(text, "code", "exec"))):
            if name in known:
                include(known.pop(name))
        texts.append(text)

    include(code)
    imports = sorted((t for t in texts[:-1] if t.startswith(("import ", "from "))), reverse=True)
    return "\n\n\n".join(["\n".join(imports), *(t for t in texts if t not in imports)]).lstrip()


@cache
def definitions_in(module: str) -> dict[str, str]:
    """The text of each top-level statement, by the names that it binds."""
    source = (_ROOT / f"{module.replace('.', '/')}.py").read_text("utf-8")
    lines, found = source.splitlines(), dict[str, str]()
    for node in tree_of(source).body:
        first = min(one.lineno for one in [node, *getattr(node, "decorator_list", [])])
        text = "\n".join(lines[first - 1 : node.end_lineno])
        match node:
            case ast.Import(aliases):
                found |= {alias.asname or alias.name: text for alias in aliases}
            case ast.ImportFrom(str(origin), aliases) if not origin.startswith(_OWN_PACKAGES):
                found |= {one.name: f"from {origin} import {one.name}" for one in aliases}
            case ast.FunctionDef(name):
                found[name] = text
            case ast.Assign([target]):
                found |= dict.fromkeys(_names_in(target), text)
    return found


def _names_in(target: ast.AST) -> Iterator[str]:
    return (node.id for node in ast.walk(target) if isinstance(node, ast.Name))


def _globals_in(scope: symtable.SymbolTable) -> set[str]:
    used = {s.get_name() for s in scope.get_symbols() if s.is_global() and s.is_referenced()}
    return used.union(*map(_globals_in, scope.get_children()))
