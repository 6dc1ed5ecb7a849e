"""KernelBench's format: `Model`, `get_inputs` and `get_init_inputs`."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from farm.schema.config import Device, ServingSetup
from farm.schema.errors import invalid_task
from farm.sources.source import Source
from farm.tasks.execution import execute
from farm.tasks.info import OWN, Shape
from farm.tasks.inputs import families
from farm.tasks.task import IMPORTED_RARE, ImportedTask
from farm.tasks.tensors import map_tensors

REQUIRED = ("Model", "get_inputs", "get_init_inputs")
MAX_SHAPES = 32


class KernelBenchTask(ImportedTask):
    def __init__(self, source: Source) -> None:
        self._source = source
        self._names = execute(source)
        if missing := [name for name in REQUIRED if name not in self._names]:
            raise invalid_task(f"the task does not define {', '.join(missing)}")
        known = [*families.IMPORTED, *IMPORTED_RARE]
        chosen = list(self._names.get("INPUT_FAMILIES", known))
        if unknown := sorted(set(chosen) - set(known)):
            raise invalid_task(f"unknown INPUT_FAMILIES {unknown}: choose from {', '.join(known)}")
        self.families = [name for name in chosen if name in families.IMPORTED] or [OWN]
        self.rare_families = [name for name in chosen if name in IMPORTED_RARE]
        self.requires = self._names.get("REQUIRES")
        self.tolerance = self._names.get("TOLERANCE")
        self.check_outputs = self._names.get("check_outputs")
        self.backward = self._names.get("BACKWARD")
        self.packed = self._names.get("PACKED_TENSORS", {})
        self._draws_on_device = True

    def shapes(self, device: Device, setup: ServingSetup | None) -> list[Shape]:
        """A task may use the name INPUT_SHAPES for itself, if its `get_inputs` takes nothing."""
        listed = self._names.get("INPUT_SHAPES")
        if listed is None or not inspect.signature(self._names["get_inputs"]).parameters:
            return [Shape("the task's shape", timed=True)]
        is_list = isinstance(listed, list | tuple) and 0 < len(listed) <= MAX_SHAPES
        if not (is_list and all(isinstance(sizes, dict) and sizes for sizes in listed)):
            wanted = f"1 to {MAX_SHAPES} dicts, each of keyword arguments for get_inputs"
            raise invalid_task(f"INPUT_SHAPES must be a list of {wanted}")
        labelled = {" ".join(f"{n}={size}" for n, size in one.items()): one for one in listed}
        return [Shape(label, sizes, timed=True) for label, sizes in labelled.items()]

    def draw(self, shape: Shape, device: Device, pattern: str = OWN) -> list[Any]:
        def inputs() -> list[Any]:
            drawn = self._names["get_inputs"](**shape.sizes)
            return map_tensors(lambda tensor: tensor.to(device), list(drawn))

        if self._draws_on_device:
            try:
                with torch.device(device):
                    return inputs()
            except torch.OutOfMemoryError:
                raise
            except (RuntimeError, TypeError):
                # It mixes in tensors of the CPU. Drawing there is a hundred times slower.
                self._draws_on_device = False
        return inputs()

    def init_arguments(self) -> list[Any]:
        return list(self._names["get_init_inputs"]())

    def build(self, init_arguments: list[Any]) -> Callable[..., Any]:
        return self._names["Model"](*init_arguments)

    def as_candidate(self) -> Source:
        return self._source.model_copy(update={"text": f"{self._source.text}\nModelNew = Model\n"})
