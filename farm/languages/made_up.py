"""A value that takes the place of whatever a skipped build or launch would have given."""

from collections.abc import Callable
from typing import Any

_OPERATORS = (
    "add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "divmod", "pow", "lshift",
    "rshift", "and", "xor", "or",
)  # fmt: skip
_GIVE_ANOTHER = (
    *_OPERATORS, *(f"r{name}" for name in _OPERATORS), "call", "getitem", "setitem", "delitem",
    "enter", "next", "neg", "pos", "abs", "invert", "round", "trunc", "floor", "ceil",
)  # fmt: skip
_ANSWERS: dict[str, object] = {
    "bool": True, "int": 1, "index": 1, "float": 1.0, "complex": 1j, "len": 0, "contains": False,
    "iter": iter(()), "exit": False,
}  # fmt: skip


class MadeUp:
    """Host code can call it, index it and compute with it. As a number it is 1."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name.endswith("__"):  # Libraries probe for their protocols.
            raise AttributeError(name)
        return vars(self).setdefault(name, MadeUp())


def _answering(answer: object) -> Callable[..., object]:
    return lambda *_: answer


# Python looks special methods up on the class, never through `__getattr__`.
for _name in _GIVE_ANOTHER:
    setattr(MadeUp, f"__{_name}__", lambda *_, **__: MadeUp())
for _name, _answer in _ANSWERS.items():
    setattr(MadeUp, f"__{_name}__", _answering(_answer))
