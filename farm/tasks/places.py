"""Whether a region's `Place` exists. It reads the source, as importing vLLM takes many seconds."""

import symtable
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec

from farm.schema.errors import Failure
from farm.tasks.info import Place


def fault_in(place: Place) -> Failure | None:
    reason = _why_missing(place.layer)
    return Failure("invalid_task", f"its place, {place.layer!r}, {reason}") if reason else None


def source_of(module: str) -> str | None:
    spec = _spec_of(module.split("."))
    read = getattr(spec and spec.loader, "get_source", None)
    return read(spec.name) if spec and read else None


def _why_missing(layer: str) -> str | None:
    module, _, name = str(layer).partition(":")
    parts = module.split(".")
    if not all(part.isidentifier() for part in [*parts, name]):
        return 'is not of the form "module:Class"'
    if not _spec_of(parts):
        without_vllm = parts[0] == "vllm" and not find_spec("vllm")  # Only L4 needs it.
        return None if without_vllm else f"does not exist: there is no module {module}"
    if (source := source_of(module)) is None or "import *" in source:
        return None
    names = symtable.symtable(source, module, "exec").get_identifiers()
    return None if {name, "__getattr__"} & set(names) else f"does not exist: {module} has no {name}"


def _spec_of(parts: list[str]) -> ModuleSpec | None:
    spec = find_spec(parts[0])
    for part in parts[1:]:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
    return spec
