"""Kernel Farm's public API. Every module below this one is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from farm.client import Farm
    from farm.schema.errors import FarmError
    from farm.schema.record import Record
    from farm.submit.submission import Submission
    from farm.tasks.info import Place
    from farm.tasks.operands import Operand
    from farm.tasks.region import Region
    from farm.tasks.wide import wide

__all__ = ["Farm", "FarmError", "Operand", "Place", "Record", "Region", "Submission", "wide"]

_MODULES = {
    "Farm": "client", "FarmError": "schema.errors", "Record": "schema.record",
    "Submission": "submit.submission", "Place": "tasks.info", "Region": "tasks.region",
    "Operand": "tasks.operands", "wide": "tasks.wide",
}  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'farm' has no attribute {name!r}")
    return getattr(import_module(f"farm.{_MODULES[name]}"), name)
