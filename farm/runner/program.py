"""A candidate's code, inside its runner."""

import importlib
import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from farm.runner import extension_builds, presets
from farm.runner.protocol import LoadWeights
from farm.schema.errors import rejection
from farm.sources.source import MAIN
from farm.tasks.info import InitArguments, TensorSpec
from farm.tasks.weights import construct, weights_of


class Program:
    def __init__(self, folder: Path, entry_point: str) -> None:
        self._folder = folder
        sys.path.insert(0, str(folder))
        extension_builds.adapt_to(folder)
        module = importlib.import_module(Path(MAIN).stem)
        self._entry: Any = vars(module).get(entry_point)
        if not callable(self._entry):
            raise rejection("type", f"no entry point: `{entry_point}` is not defined as callable")
        self._is_model = entry_point == "ModelNew"
        self._supports = None if self._is_model else vars(module).get("supports")
        self.call: Callable[..., Any] = self._entry

    def build(self, init_arguments: InitArguments, seed: int, device: str) -> None:
        self._construction = init_arguments, seed, device
        if self._is_model:
            self.call = self._entry  # So that two models never need room at once.
            with presets.registrations() as order:
                self.call = construct(self._entry, *self._construction)
            self._registered = presets.full_names(self.call, order)

    @property
    def loads_itself(self) -> bool:
        """It may pack its weights when they are loaded, under any names."""
        modules = self.call.modules() if isinstance(self.call, torch.nn.Module) else []
        return any(map(_has_own_loader, modules))

    def load_weights(self, request: LoadWeights) -> None:
        values = torch.load(io.BytesIO(request.values), map_location=self._construction[2])
        own = {theirs: values[ours] for ours, theirs in request.names.items() if ours in values}
        if request.rebuild:
            self._rebuild(own)
            return
        weights = weights_of(self.call)
        for name, value in own.items():
            weights[name].copy_(value.reshape(weights[name].shape))
        if self.loads_itself:
            kept = {ours: weights[theirs].detach() for ours, theirs in request.names.items()}
            self.call.load_state_dict(kept | values, strict=False)  # type: ignore[attr-defined]

    def _rebuild(self, values: dict[str, torch.Tensor]) -> None:
        numbered = {n: values[name] for n, name in enumerate(self._registered) if name in values}
        with presets.Presets(numbered) as given, presets.registrations(given.register):
            self.build(*self._construction)

    def supports(self, arguments: list[Any]) -> bool:
        return self._supports is None or bool(self._supports(*arguments))

    def unload(self) -> None:
        sys.path.remove(str(self._folder))
        for file in self._folder.glob("*.py"):
            if getattr(sys.modules.get(file.stem), "__file__", None) == str(file):
                del sys.modules[file.stem]


def _has_own_loader(module: torch.nn.Module) -> bool:
    loaders = type(module).load_state_dict, type(module)._load_from_state_dict
    hooks = module._load_state_dict_pre_hooks or module._load_state_dict_post_hooks
    return bool(hooks) or not all(loader.__module__.startswith("torch.") for loader in loaders)


def checked_outputs(
    result: Any, wanted: list[TensorSpec], device: str, any_width: bool
) -> list[torch.Tensor]:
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
            dtype = str(output.dtype).removeprefix("torch.")
            will_do = any_width and ("float" in dtype) == ("float" in spec.dtype)
            got = f"{spec.dtype if will_do else dtype}{list(output.shape)}"
        if got != str(spec):
            raise rejection("shape", f"output {index} is {got}; wanted {spec}")
    return outputs
