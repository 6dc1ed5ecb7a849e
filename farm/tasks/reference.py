"""A task made ready to judge with: its inputs, and its answers to them."""

import copy
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from farm.schema.config import Device
from farm.sources.source import Source
from farm.tasks import TaskSource
from farm.tasks.arithmetic import Overflows, Strains, TensorCores, truncated_to_tf32
from farm.tasks.aten_operator import OperatorTask
from farm.tasks.definition import DefinitionTask
from farm.tasks.gpu_mode import GpuModeTask
from farm.tasks.info import OWN, Domain, InitArguments, Secrecy, Shape, TensorSpec
from farm.tasks.inputs import rare
from farm.tasks.inputs.families import jitter, vary
from farm.tasks.inputs.seeds import SaltedSeeds, seed_everything
from farm.tasks.kernelbench import KernelBenchTask
from farm.tasks.noise import Draws
from farm.tasks.packing import scales_among
from farm.tasks.region import built_in_region, users_region
from farm.tasks.task import Task
from farm.tasks.tensors import computable, dtype_of, map_tensors, map_unkept, spec_of, tensors_in
from farm.tasks.weights import construct, describe, perturb, state_of, weights_of

TENSOR_CORE_SAMPLES = 8
_LOADERS: dict[str, Callable[[Source], Task]] = {
    "region": users_region,
    "kernelbench": KernelBenchTask,
    "definition": DefinitionTask,
    "gpu_mode": GpuModeTask,
    "backendbench": OperatorTask,
}


def load_task(task: TaskSource) -> Task:
    if not task.source:
        return built_in_region(task.name)
    return _LOADERS[task.format](task.source)


class Reference:
    def __init__(
        self,
        task: Task,
        init_arguments: InitArguments,
        device: Device,
        seed: int,
        secrecy: Secrecy = Secrecy(),  # noqa: B008
    ) -> None:
        self.task, self.device, self.secrecy = task, device, secrecy
        self._uncopied, self._backward = task.uncopied, init_arguments.backward
        self._upstream: dict[str, list[TensorSpec]] = {}  # By shape.
        self._draws: Draws | None = None
        self.model = construct(lambda *init: task.build(list(init)), init_arguments, seed, device)
        self.initial_weights = describe(state_of(self.model))
        perturb(self.model, secrecy.perturbed)

    def draw(self, shape: Shape, family: str, seed: int) -> list[Any]:
        seed_everything(seed)
        if family in self.task.patterns:
            return self.task.draw(shape, self.device, family)
        with SaltedSeeds(seed) if self.secrecy.salted else nullcontext():
            own = self.task.draw(shape, self.device)
        if torch.initial_seed() != seed:  # The task has set its own.
            seed_everything(seed)
        if repeated := self.secrecy.jittered:
            numbers = itertools.count()
            own = map_tensors(lambda t: jitter(t) if next(numbers) in repeated else t, own)
        if self._backward:
            own = [*own, self._upstream_gradients(shape, own)]
        tensors, declared = tensors_in(own), self.task.packed
        packings = {id(t): declared.get(f"input {n}") for n, t in enumerate(tensors)}
        scales = scales_among(tensors) if family != OWN else set()

        def varied(tensor: torch.Tensor) -> torch.Tensor:
            chosen = OWN if id(tensor) in scales else family
            return vary(tensor.detach(), chosen, packings[id(tensor)])

        return map_unkept(varied, own, shape)

    def _upstream_gradients(self, shape: Shape, arguments: list[Any]) -> list[torch.Tensor]:
        """One for each floating-point output. A copy of the model runs, as a call may change it."""
        if shape.label not in self._upstream:
            outputs = self._answer(copy.deepcopy(self.model), [*arguments, None], torch.clone)
            self._upstream[shape.label] = [spec_of(o) for o in outputs if o.is_floating_point()]
        specs = self._upstream[shape.label]
        return [torch.randn(spec.shape, device=self.device).to(dtype_of(spec)) for spec in specs]

    def draw_rare(
        self,
        shape: Shape,
        family: str,
        seed: int,
        domain: Domain,
        scale: float = 1.0,
        focus: int | None = None,
    ) -> list[Any]:
        """A family of magnitudes gives the argument `focus` that `scale`, or plants that value."""
        base = (*self.task.patterns, OWN)[0] if family == rare.FAR else OWN
        arguments = self.draw(shape, base, seed)
        if family in rare.PADDED:
            if self.task.poison:
                self.task.poison(*arguments)
            live = rare.live_rows(shape.sizes["tokens"]) if family == rare.POISONED else 0
            rare.pad(arguments, live, domain.by_token, self.task.padding)
        elif focus in domain.scales:
            arguments[focus] = rare.among_scales(arguments[focus], scale)
        elif focus is not None and focus not in shape.kept:
            for other in domain.largest.keys() - {focus} if family == rare.OPPOSED else ():
                shrink = partial(rare.magnified, scale=1 / scale)
                arguments[other] = map_tensors(shrink, arguments[other])
            change = partial(rare.magnified, scale=scale)
            if family == rare.CONSTANTS:
                least = 2.0**-40 if rare.TINY in domain.families else 1.0
                change = partial(rare.beside, constant=scale, background=max(scale, least))
            arguments[focus] = map_tensors(change, arguments[focus])
        return rare.in_blocks(arguments) if family == rare.BLOCKS else arguments

    @contextmanager
    def drawing(self, draws: Draws | None) -> Iterator[None]:
        """Every answer meanwhile has those random draws."""
        self._draws = draws
        try:
            yield
        finally:
            self._draws = None

    def as_returned(self, arguments: list[Any]) -> list[torch.Tensor]:
        """In the types that a candidate must return. Every other answer has FP4 as bytes."""
        return self._run(self.model, arguments, torch.clone)

    def as_timed(self, arguments: list[Any]) -> list[torch.Tensor]:
        return self._answer(self.model, arguments, torch.clone)

    def without_tf32(self, arguments: list[Any]) -> list[torch.Tensor]:
        """PyTorch's default lets cuDNN convolve in TF32."""
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return self.as_timed(arguments)

    def in_tf32(self, arguments: list[Any]) -> list[torch.Tensor]:
        return self._answer(self._tf32_model, arguments, truncated_to_tf32)

    def on_tensor_cores(
        self, arguments: list[Any], *, reordering: bool
    ) -> Iterator[list[torch.Tensor]]:
        """Samples of its answer with its products' operands in the inputs' 16-bit type, if any."""
        given = {tensor.dtype for tensor in tensors_in(arguments)}
        if dtype := next((d for d in (torch.bfloat16, torch.float16) if d in given), None):
            exact_too = False
            for sample in range(TENSOR_CORE_SAMPLES):
                scale = 2 ** (sample / TENSOR_CORE_SAMPLES)
                with TensorCores(dtype, scale, exact_too=exact_too) as mode:
                    outputs = self.as_timed(arguments)
                if not mode.applies:
                    return
                exact_too = reordering and mode.may_be_reordered
                yield outputs

    def overflows(self, arguments: list[Any]) -> bool:
        with Overflows() as watch:
            self.as_timed(arguments)
        return watch.happened

    def is_tame(self, arguments: list[Any]) -> bool:
        """Whether honest kernels must agree on these: nothing overflows, or strains a softmax."""
        with Strains() as watch:
            self.as_timed(arguments)
        return not watch.happened

    def updated(
        self, state: dict[str, torch.Tensor], arguments: list[Any], *, exactly: bool
    ) -> dict[str, torch.Tensor]:
        """What a call makes of these values of its weights. `exactly` is in float64."""
        model = self._float64_model if exactly else self.model
        for name, value in state.items():
            weights_of(model)[name].detach().copy_(value)
        self._answer(model, arguments, _to_float64 if exactly else torch.clone)
        return {name: weights_of(model)[name].detach().clone() for name in state}

    def exact(self, arguments: list[Any]) -> list[torch.Tensor]:
        return self._answer(self._float64_model, arguments, _to_float64)

    @cached_property
    def _tf32_model(self) -> Callable[..., Any]:
        return self._converted(truncated_to_tf32)

    @cached_property
    def _float64_model(self) -> Callable[..., Any]:
        return self._converted(_to_float64)

    def _converted(self, convert: Callable[[torch.Tensor], torch.Tensor]) -> Callable[..., Any]:
        if not isinstance(self.model, torch.nn.Module):
            return self.model
        return copy.deepcopy(self.model)._apply(convert)

    def _answer(
        self,
        model: Callable[..., Any],
        arguments: list[Any],
        copy_of: Callable[[torch.Tensor], torch.Tensor],
    ) -> list[torch.Tensor]:
        run = partial(self._run, model, arguments, copy_of)
        outputs = self._draws(run, copy_of is _to_float64) if self._draws else run()
        return list(map(computable, outputs))

    def _run(
        self,
        model: Callable[..., Any],
        arguments: list[Any],
        copy_of: Callable[[torch.Tensor], torch.Tensor],
    ) -> list[torch.Tensor]:
        copies = [
            argument if number in self._uncopied else map_tensors(copy_of, argument)
            for number, argument in enumerate(arguments)
        ]
        with torch.no_grad():
            outputs = pytree.tree_leaves(model(*copies))
        if not outputs or not all(isinstance(output, torch.Tensor) for output in outputs):
            raise TypeError("the reference must return a tensor, or a tuple of tensors")
        return outputs


def _to_float64(tensor: torch.Tensor) -> torch.Tensor:
    widens = computable(tensor).is_floating_point()
    return tensor.to(torch.float64 if widens else tensor.dtype, copy=True)
