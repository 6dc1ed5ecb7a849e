"""Checked patches of dependencies' names. Each module here lists one dependency's targets.

A plain assignment to a name that has moved succeeds and does nothing, so an upgrade could quietly
switch off a check. A `Target` raises instead.
"""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from types import ModuleType
from typing import Any


class TargetMoved(RuntimeError):
    """The installed version of a dependency lacks a name that the farm patches."""


@dataclass(frozen=True)
class Target:
    """An attribute that the farm replaces. A module given by name is imported only on use."""

    module: str | ModuleType
    path: str  # Inside the module, such as "JITFunction.run".
    is_new: bool = False  # The farm adds it, so only what holds it must exist.

    def __str__(self) -> str:
        return f"{getattr(self.module, '__name__', self.module)}.{self.path}"

    def locate(self) -> tuple[Any, str]:
        """What holds it, and its name there. Raises `TargetMoved` if it is not there."""
        *holders, name = self.path.split(".")
        module = self.module
        try:
            module = importlib.import_module(module) if isinstance(module, str) else module
            owner = reduce(getattr, holders, module)
        except (ImportError, AttributeError) as error:
            raise self._moved(str(error)) from error
        if not (self.is_new or _has(owner, name)):
            raise self._moved(f"there is no `{name}`")
        return owner, name

    def get(self) -> Any:
        return getattr(*self.locate())

    def replace(self, value: Any) -> None:
        """For the rest of the process."""
        setattr(*self.locate(), value)

    @contextmanager
    def replaced(self, value: Any) -> Iterator[None]:
        """Inside a `with` block."""
        before = self.get()
        self.replace(value)
        try:
            yield
        finally:
            self.replace(before)

    def _moved(self, reason: str) -> TargetMoved:
        return TargetMoved(f"cannot patch {self}: {reason}. Install the version that the farm pins")


def _has(owner: Any, name: str) -> bool:
    if isinstance(owner, type):  # `hasattr` would find the metaclass's `__call__`.
        return any(name in vars(base) for base in owner.__mro__)
    return hasattr(owner, name)
