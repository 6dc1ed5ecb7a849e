"""Backward passes. A model is made to return its gradients too, so every check covers them.

It takes the upstream gradients as one more argument, which the judge draws like any other input.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from farm.schema.config import Device
from farm.tasks.info import Backward, Shape
from farm.tasks.task import Task
from farm.tasks.tensors import map_tensors, tensors_in

Function = Callable[..., Any]


def find_backward(
    task: Task, shape: Shape, device: Device, weights: dict[str, torch.Tensor]
) -> Backward | None:
    """With no word from the task, it has a backward pass if an input requires a gradient."""
    if task.backward is False:
        return None
    tensors = list(enumerate(tensors_in(task.draw(shape, device))))
    marked = tuple(number for number, tensor in tensors if tensor.requires_grad)
    if not (marked or task.backward):
        return None
    floats = tuple(number for number, tensor in tensors if tensor.is_floating_point())
    return Backward(marked or floats, tuple(name for name, w in weights.items() if w.requires_grad))


def with_gradients(model: Function, backward: Backward) -> Function:
    """A module stays itself, so that its weights keep their names and its loaders still run."""
    if not isinstance(model, torch.nn.Module):
        return partial(_both_passes, model, [], backward)

    class WithGradients(type(model)):  # type: ignore[misc]
        def __call__(self, *arguments: Any) -> Any:
            parameters = _parameters(self, backward.parameters)
            return _both_passes(super().__call__, parameters, backward, *arguments)

    model.__class__ = WithGradients
    return model


def _parameters(model: torch.nn.Module, names: tuple[str, ...]) -> list[torch.Tensor]:
    """By the reference's names, or else in their own order."""
    own = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    return [own[name] for name in (names if names and own.keys() >= set(names) else own)]


def _both_passes(
    forward: Function, parameters: list[torch.Tensor], backward: Backward, *arguments: Any
) -> list[Any]:
    """The outputs, and then the gradients. Given no upstream gradients, only the outputs."""
    *given, upstream = arguments
    numbers, inputs = itertools.count(), list[torch.Tensor]()

    def tracked(tensor: torch.Tensor) -> torch.Tensor:
        if next(numbers) not in backward.inputs:
            return tensor
        inputs.append(tensor.detach().requires_grad_())
        return _AsActivation.apply(inputs[-1])

    # Autograd's own thread would launch outside what a language's hooks watch.
    with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
        outputs = pytree.tree_leaves(forward(*map_tensors(tracked, given)))
    results = map_tensors(torch.Tensor.detach, outputs)
    if upstream is None:
        return results
    floats = (output for output in tensors_in(outputs) if output.is_floating_point())
    pairs = [pair for pair in zip(floats, upstream, strict=False) if pair[0].requires_grad]
    if not pairs:
        raise RuntimeError(
            "the task has a backward pass, and no output has a gradient function: "
            "launch the kernels from a torch.autograd.Function"
        )
    ends, seeds = zip(*pairs, strict=True)
    with torch.autograd.set_multithreading_enabled(False):
        gradients = torch.autograd.grad(ends, inputs + parameters, seeds, allow_unused=True)
    wanted = zip(gradients, inputs + parameters, strict=True)
    return results + [torch.zeros_like(of) if found is None else found for found, of in wanted]


class _AsActivation(torch.autograd.Function):
    """An input as it is in training, where an earlier layer made it: no leaf, and writable."""

    @staticmethod
    def forward(_: Any, leaf: torch.Tensor) -> torch.Tensor:
        return leaf.detach()

    @staticmethod
    def backward(_: Any, *gradients: torch.Tensor) -> torch.Tensor:
        return gradients[0]
