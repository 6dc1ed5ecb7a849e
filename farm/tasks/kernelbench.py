"""KernelBench's format: `Model`, `get_inputs` and `get_init_inputs`."""

from collections.abc import Callable
from typing import Any

import torch

from farm.schema.config import Device, ServingSetup
from farm.schema.errors import invalid_task
from farm.sources.source import Source
from farm.tasks.execution import execute
from farm.tasks.info import OWN, Shape
from farm.tasks.inputs import families
from farm.tasks.task import ImportedTask
from farm.tasks.tensors import map_tensors

REQUIRED = ("Model", "get_inputs", "get_init_inputs")


class KernelBenchTask(ImportedTask):
    def __init__(self, source: Source) -> None:
        self._source = source
        self._names = execute(source)
        if missing := [name for name in REQUIRED if name not in self._names]:
            raise invalid_task(f"the task does not define {', '.join(missing)}")
        self.families = list(self._names.get("INPUT_FAMILIES", families.IMPORTED))
        if unknown := set(self.families) - set(families.IMPORTED):
            known = ", ".join(families.IMPORTED)
            raise invalid_task(f"unknown INPUT_FAMILIES {sorted(unknown)}: choose from {known}")
        self.requires = self._names.get("REQUIRES")
        self.tolerance = self._names.get("TOLERANCE")
        self.check_outputs = self._names.get("check_outputs")
        self._draws_on_device = True

    def shapes(self, device: Device, setup: ServingSetup | None) -> list[Shape]:
        return [Shape("the task's shape", timed=True)]

    def draw(self, shape: Shape, device: Device, pattern: str = OWN) -> list[Any]:
        if self._draws_on_device:
            try:
                with torch.device(device):
                    return map_tensors(lambda t: t.to(device), list(self._names["get_inputs"]()))
            except torch.OutOfMemoryError:
                raise
            except (RuntimeError, TypeError):
                # It mixes in tensors of the CPU. Drawing there is a hundred times slower.
                self._draws_on_device = False
        return map_tensors(lambda t: t.to(device), list(self._names["get_inputs"]()))

    def init_arguments(self) -> list[Any]:
        return list(self._names["get_init_inputs"]())

    def build(self, init_arguments: list[Any]) -> Callable[..., Any]:
        return self._names["Model"](*init_arguments)

    def as_candidate(self) -> Source:
        return self._source.model_copy(update={"text": f"{self._source.text}\nModelNew = Model\n"})
