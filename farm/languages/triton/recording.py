"""Hands each of Triton's launches to the plan that is being recorded."""

from typing import Any

import torch
from torch._subclasses import FakeTensor
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError
from triton.runtime.jit import JITFunction, MockTensor
from triton.tools.tensor_descriptor import TensorDescriptor

from farm.languages.launches import Launches
from farm.languages.triton import ahead
from farm.languages.triton.features import bind, grid_of
from farm.patching.triton import AUTOTUNER_RUN, JIT_RUN


def install(arch: str, launches: Launches) -> None:
    ahead.do_without_gpu(arch, attempt=lambda call: call())
    shipped_run, shipped_tuning = JIT_RUN.get(), AUTOTUNER_RUN.get()

    def run(self: JITFunction, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        bound = bind(self, args, kwargs)
        constants = {parameter.name for parameter in self.params if parameter.is_constexpr}
        plain = {name: _plain(value, name in constants) for name, value in bound.items()}
        compiled = shipped_run(self, grid=grid, warmup=True, **plain)
        if launches.plan and not warmup:
            if "ttir" not in compiled.asm:
                raise NotImplementedError(f"{self.__name__} is written in Gluon")
            kinds = compiled.src.signature
            arguments = [x for name in kinds for x in _parameters(kinds[name], bound[name])]
            launches.plan.launch(compiled.asm["ttir"], grid_of(grid, bound), arguments)
        return compiled

    def tune(tuner: Autotuner, *args: Any, **kwargs: Any) -> Any:
        """With one configuration, an autotuner launches it as it does once it has tuned."""
        every, tuner.nargs = tuner.configs, dict(zip(tuner.arg_names, args, strict=False))
        configs = tuner.prune_configs(kwargs) if len(every) > 1 else every
        given = tuner.nargs | kwargs
        key = id(tuner), repr([given.get(name) for name in tuner.keys]), *_dtypes(given)
        tuner.configs = [configs[launches.plan.choose(key, len(configs)) if launches.plan else 0]]
        try:
            return shipped_tuning(tuner, *args, **kwargs)
        except (OutOfResources, CompileTimeAssertionFailure, PTXASError):
            if not (launches.plan and configs[1:]):
                raise
            launches.plan.can_run = False  # An autotuner passes over such a configuration.
        finally:
            tuner.configs = every

    JIT_RUN.replace(run)
    AUTOTUNER_RUN.replace(tune)


def _dtypes(arguments: dict[str, Any]) -> list[Any]:
    return [value.dtype for value in arguments.values() if isinstance(value, torch.Tensor)]


def _plain(value: Any, is_constant: bool) -> Any:
    """What the compiler gets for a symbol. Asking what Triton would ask ties the plan to it."""
    match value:
        case FakeTensor():
            return MockTensor(value.dtype)
        case torch.SymInt() if is_constant or value == 1 or not -(2**31) <= value < 2**31:
            return int(value)
        case torch.SymInt():
            return value.node.hint
    return value


def _parameters(kind: Any, value: Any) -> list[Any]:
    """What one argument gives the compiled kernel."""
    if isinstance(kind, tuple):
        return [x for pair in zip(kind, value, strict=True) for x in _parameters(*pair)]
    if isinstance(value, TensorDescriptor) and value.padding == "zero":
        return [value.base, *value.shape, *value.strides]
    return [] if kind == "constexpr" else [value]
