"""Giving a module its weights while its constructor runs, so that it can fold or pack them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.modules import module as hooks

from farm.tasks.dispatch import OpMode, op_name
from farm.tasks.tensors import address_of

Registered = list[tuple[torch.nn.Module, str]]


@contextmanager
def registrations(each: Callable[[int, torch.Tensor], None] | None = None) -> Iterator[Registered]:
    """The weights that modules register, in order. A weight's full name is known only later."""
    order: Registered = []
    seen = set[tuple[int, str]]()

    def note(module: torch.nn.Module, name: str, tensor: torch.Tensor | None) -> None:
        if tensor is not None and (id(module), name) not in seen:
            if each:
                each(len(order), tensor)
            seen.add((id(module), name))
            order.append((module, name))

    with (
        hooks.register_module_parameter_registration_hook(note),
        hooks.register_module_buffer_registration_hook(note),
    ):
        yield order


def full_names(model: Any, order: Registered) -> list[str | None]:
    modules = model.named_modules() if isinstance(model, torch.nn.Module) else []
    paths = {id(module): path for path, module in modules}
    return [
        f"{paths[id(module)]}.{name}".lstrip(".") if id(module) in paths else None
        for module, name in order
    ]


class Presets(OpMode):
    """Sets weights as they are registered, and again when an initialiser such as `ones_` runs."""

    def __init__(self, values: dict[int, torch.Tensor]) -> None:
        """`values` are by order of registration."""
        super().__init__()
        self._values = values
        self._preset: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def register(self, number: int, tensor: torch.Tensor) -> None:
        if (value := self._values.get(number)) is not None and value.numel() == tensor.numel():
            self._preset[address_of(tensor)] = tensor.data, value.reshape(tensor.shape)
            tensor.data.copy_(value.reshape(tensor.shape))

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if op_name(func) in ("fill_", "zero_") and (preset := self._preset.get(address_of(result))):
            preset[0].copy_(preset[1])
        return result
