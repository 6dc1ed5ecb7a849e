"""Replacing vLLM's functions, after checking that they are still what a hook was written for.

Assigning to a name that has moved does nothing, and a new parameter may change what a call means.
Either would serve a model silently without the kernel, or wrongly with it.
"""

import ast
import inspect
import pkgutil
from collections.abc import Callable
from importlib.metadata import version
from typing import Any


class TargetChanged(RuntimeError):
    def __init__(self, target: str, change: str) -> None:
        super().__init__(
            f"{__package__} cannot hook {target} in vLLM {version('vllm')}: {change}. Uninstall "
            "the plugin, or export it again from a farm that runs this vLLM"
        )


def find(target: str, parameters: str | None = None) -> Any:
    """`target` is "module:name" or "module:Class.name". `parameters` are its names, with spaces."""
    try:
        found = pkgutil.resolve_name(target)
    except (ImportError, AttributeError) as error:
        raise TargetChanged(target, str(error)) from error
    if parameters is not None:
        now = list(inspect.signature(found).parameters)
        if now != parameters.split():
            raise TargetChanged(target, f"it took ({parameters}), and now takes ({' '.join(now)})")
    return found


def replace(target: str, hook: Callable[..., Any], parameters: str | None = None) -> None:
    """The hook gets vLLM's own function, and then the arguments of the call."""
    shipped = find(target, parameters)

    def hooked(*args: Any, **kwargs: Any) -> Any:
        return hook(shipped, *args, **kwargs)

    vars(hooked)["__signature__"] = inspect.signature(shipped)  # For the next hook's check.
    owner, _, name = target.replace(":", ":.").rpartition(".")
    setattr(pkgutil.resolve_name(owner.replace(":.", ":")), name, hooked)


def interface_of(layer: str, source: str) -> dict[str, str]:
    """The parameters with which a layer is made and called, from the source of its module."""
    classes = (node for node in ast.parse(source).body if isinstance(node, ast.ClassDef))
    methods = (m for kind in classes if kind.name == layer.partition(":")[2] for m in kind.body)
    return {
        method.name: " ".join(one.arg for one in (*method.args.args, *method.args.kwonlyargs))
        for method in methods
        if isinstance(method, ast.FunctionDef)
        and method.name in ("__init__", "forward", "forward_native")
    }
