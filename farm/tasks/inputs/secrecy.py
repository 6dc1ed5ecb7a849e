"""Finding the values of a task that a secret seed alone would leave public."""

from dataclasses import replace

import torch

from farm.schema.config import Device
from farm.tasks.info import OWN, InitArguments, Secrecy, Shape
from farm.tasks.reference import Reference
from farm.tasks.task import Task
from farm.tasks.tensors import computable, is_constant, same_bits, spec_of, tensors_in
from farm.tasks.weights import unseeded

_SHAPE_DRAWS = 4


def find_secrecy(
    task: Task, init_arguments: InitArguments, device: Device, shapes: list[Shape]
) -> Secrecy:
    reference = Reference(task, init_arguments, device, 0)
    secrecy = Secrecy()
    if reference.initial_weights:
        other = Reference(task, init_arguments, device, 1).model
        secrecy = Secrecy(perturbed=unseeded(reference.model, other))
    if not (repeated := _repeated_inputs(reference, shapes[0])):
        return secrecy
    reference.secrecy = replace(secrecy, salted=True)
    # A seed may be what keeps its shapes from changing.
    draws = (tensors_in(reference.draw(shapes[0], OWN, seed)) for seed in range(_SHAPE_DRAWS))
    if len({tuple(map(spec_of, tensors)) for tensors in draws}) == 1:
        secrecy, repeated = reference.secrecy, _repeated_inputs(reference, shapes[0])
    return replace(secrecy, jittered=frozenset(n for n, free in repeated.items() if free))


def _repeated_inputs(reference: Reference, shape: Shape) -> dict[int, bool]:
    """The tensors that two seeds give alike, and whether each may be given other values."""
    arguments, others = (reference.draw(shape, OWN, seed) for seed in (0, 1))
    kept = {id(tensor) for number in shape.kept for tensor in tensors_in(arguments[number])}
    pairs = enumerate(zip(tensors_in(arguments), tensors_in(others), strict=True))
    return {
        number: id(tensor) not in kept and _has_fractions(tensor)
        for number, (tensor, other) in pairs
        if same_bits(tensor, other) and not is_constant(tensor)
    }


def _has_fractions(tensor: torch.Tensor) -> bool:
    """Whole numbers may be labels or a mask."""
    return computable(tensor).is_floating_point() and bool((tensor.float().frac().abs() > 0).any())
