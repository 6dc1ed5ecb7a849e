"""Noting CuTe DSL's calls without tracing them. Their arguments stand for their builds."""

from math import prod
from typing import Any

from cutlass import cute

from farm.languages.launches import Launches, Seen
from farm.languages.made_up import MadeUp
from farm.patching.cute import CALL


class _Compiled(MadeUp):
    def __init__(self, name: str, compiled_for: dict[str, Any], launches: Launches) -> None:
        self._name, self._compiled_for, self._launches = name, compiled_for, launches

    def __call__(self, *args: Any, **_: Any) -> None:
        self._launches.see(Seen(self._name, (), self._compiled_for | _named("argument", args)))


def install(launches: Launches) -> None:
    def call(_: Any, function: Any, *args: Any, compile_only: bool = False, **__: Any) -> Any:
        compiled = _Compiled(function.__qualname__, _named("constant", args), launches)
        return compiled if compile_only else compiled()

    CALL.replace(call)


def _named(kind: str, args: tuple[Any, ...]) -> dict[str, Any]:
    """A kernel is often a method, whose object holds its tile sizes."""
    named: dict[str, Any] = {}
    for number, value in enumerate(args):
        if isinstance(value, cute.Tensor):
            named[f"{kind} {number}.numel"] = prod(n for n in value.shape if type(n) is int)
        elif callable(value) and not isinstance(value, type):
            named |= getattr(value, "__dict__", {})
        else:
            named[f"{kind} {number}"] = value
    return named
