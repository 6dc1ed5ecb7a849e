"""What a module is certain to evaluate, when it is imported and its entry point is called."""

import ast
from collections import Counter
from collections.abc import Iterator

# With any of these, a name can be defined in a way that the text does not show.
_DYNAMIC = {
    "globals",
    "vars",
    "locals",
    "exec",
    "builtins",
    "__builtins__",
    "__globals__",
    "modules",
}
_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.GeneratorExp
_MODEL_METHODS = ("__init__", "forward")


def imports(tree: ast.Module) -> Iterator[str]:
    for node in _evaluated(tree.body):
        match node:
            case ast.Import(aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(str(module), level=0):
                yield module


def first_evaluated(
    tree: ast.Module, entry_point: str, places: set[tuple[int, int]]
) -> ast.Name | None:
    """The first name at one of these lines and columns whose look-up is certain to fail."""
    unbound = set()  # By `del`, or by the end of a handler. Until then, closures can read them.
    for node in ast.walk(tree):
        match node:
            case ast.Name(name) | ast.Attribute(attr=name) | ast.alias(name) if name in _DYNAMIC:
                return None
            case ast.Name(name, ast.Del()) | ast.ExceptHandler(name=str(name)):
                unbound.add(name)
    names = (node for node in _reached(tree, entry_point) if isinstance(node, ast.Name))
    failing = (n for n in names if (n.lineno, n.col_offset) in places and n.id not in unbound)
    return min(failing, key=lambda name: name.lineno, default=None)


def _reached(tree: ast.Module, entry_point: str) -> Iterator[ast.AST]:
    """Follows calls and launches of the module's own functions, and of a model's own methods."""
    bindings = Counter(filter(None, map(_bound_name, ast.walk(tree))))
    defined = {own: node for node in tree.body if (own := _defined_name(node))}
    pending: list[tuple[list[ast.stmt], dict[str, ast.stmt]]] = [(tree.body, {})]
    seen: set[ast.stmt] = set()

    def enter(node: ast.stmt | None, methods: dict[str, ast.stmt]) -> None:
        if node is None or node in seen:
            return
        seen.add(node)
        match node:
            case ast.Assign(value=ast.Name(name)) if bindings[name] == 1:
                enter(defined.get(name), {})
            case ast.ClassDef():
                methods = {own: one for one in node.body if (own := _defined_name(one))}
                for name in _MODEL_METHODS:
                    enter(methods.get(name), methods)
            case ast.FunctionDef() if not any(map(_yields, ast.walk(node))):
                pending.append((node.body, methods))

    if bindings[entry_point] == 1:
        enter(defined.get(entry_point), {})
    while pending:
        body, methods = pending.pop()
        for node in _evaluated(body):
            yield node
            match node:
                case ast.Call(ast.Name(name) | ast.Subscript(ast.Name(name))):
                    if bindings[name] == 1 and isinstance(defined.get(name), ast.FunctionDef):
                        enter(defined[name], {})
                case ast.Call(ast.Attribute(ast.Name("self"), name)):
                    enter(methods.get(name), methods)


def _evaluated(body: list[ast.stmt]) -> Iterator[ast.AST]:
    """Up to the first statement that may return."""
    for statement in body:
        pending: list[ast.AST] = [statement]
        while pending:
            yield (node := pending.pop())
            pending += _evaluated_parts(node)
        if _may_return(statement):
            return


def _evaluated_parts(node: ast.AST) -> list[ast.AST]:
    match node:
        case ast.If(test) | ast.IfExp(test) | ast.While(test) | ast.Assert(test):
            return [test]
        case ast.For(iter=first) | ast.Match(first) | ast.BoolOp(values=[first, *_]):
            return [first]
        case ast.Compare(left, comparators=[right, *_]):
            return [left, right]
        case ast.With(items):  # A context manager may swallow an error.
            return [items[0].context_expr]
        case ast.AnnAssign(value=value):
            return [value] if value else []
        case ast.Try() | ast.TryStar() | ast.ListComp() | ast.SetComp() | ast.DictComp():
            return []
    return [] if isinstance(node, _SCOPES | ast.ClassDef) else list(ast.iter_child_nodes(node))


def _may_return(statement: ast.stmt) -> bool:
    pending: list[ast.AST] = [statement]
    while pending:
        if isinstance(node := pending.pop(), ast.Return):
            return True
        if not isinstance(node, _SCOPES | ast.expr):
            pending += ast.iter_child_nodes(node)
    return False


def _yields(node: ast.AST) -> bool:
    return isinstance(node, ast.Yield | ast.YieldFrom)


def _defined_name(node: ast.stmt) -> str | None:
    match node:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
            return name
    return None


def _bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
            return name
        case ast.arg(name):
            return name
        case ast.alias(name, alias):
            return alias or name
    return None
