"""A candidate's code, inside its runner."""

import importlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from farm.errors import rejection
from farm.source import MAIN
from farm.tasks.facts import TensorSpec
from farm.tasks.parameters import parameters_of


class Program:
    def __init__(self, folder: Path, entry_point: str) -> None:
        self._folder = folder
        sys.path.append(str(folder))  # Last, so that no helper shadows a library.
        module = importlib.import_module(Path(MAIN).stem)
        self._entry = vars(module).get(entry_point)
        if not callable(self._entry):
            raise rejection("type", f"no entry point: `{entry_point}` is not defined as callable")
        self._is_model = entry_point == "ModelNew"
        self._supports = None if self._is_model else vars(module).get("supports")
        self.call: Callable[..., Any] = self._entry

    def build(self, init_arguments: bytes, seed: int, device: str) -> None:
        """On the CPU and from the reference's seed, as KernelBench does."""
        if self._is_model:
            torch.manual_seed(seed)
            self.call = self._entry(*pickle.loads(init_arguments))  # type: ignore[misc]
            if isinstance(self.call, torch.nn.Module):
                self.call.to(device)

    def set_parameters(self, values: dict[str, torch.Tensor]) -> None:
        parameters = parameters_of(self.call)
        for name, value in values.items():
            parameters[name].copy_(value.reshape(parameters[name].shape))

    def supports(self, arguments: list[Any]) -> bool:
        return self._supports is None or bool(self._supports(*arguments))

    def unload(self) -> None:
        sys.path.remove(str(self._folder))
        for file in self._folder.glob("*.py"):
            if getattr(sys.modules.get(file.stem), "__file__", None) == str(file):
                del sys.modules[file.stem]


def checked_outputs(result: Any, wanted: list[TensorSpec], device: str) -> list[torch.Tensor]:
    outputs = pytree.tree_leaves(result)
    if len(outputs) != len(wanted):
        raise rejection("shape", f"returned {len(outputs)} values where {len(wanted)} are wanted")
    for index, (output, spec) in enumerate(zip(outputs, wanted, strict=True)):
        # A subclass could compute when it is read, after the clock has stopped.
        if type(output) not in (torch.Tensor, torch.nn.Parameter):
            got = f"a {type(output).__name__}, not a plain tensor"
        elif output.device.type != device:
            got = f"on {output.device.type}, not on {device}"
        else:
            got = f"{str(output.dtype).removeprefix('torch.')}{list(output.shape)}"
        if got != str(spec):
            raise rejection("shape", f"output {index} is {got}; wanted {spec}")
    return outputs
