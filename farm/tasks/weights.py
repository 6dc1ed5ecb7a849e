"""Giving a reference and a candidate the same weights, which the candidate cannot know ahead."""

import hashlib
import pickle
from collections.abc import Callable
from typing import Any

import torch

from farm.tasks.backward import with_gradients
from farm.tasks.info import InitArguments, Weight
from farm.tasks.inputs.seeds import SaltedSeeds, seed_everything
from farm.tasks.tensors import computable, is_constant

# Other buffers that no seed changes are tables and masks, which a candidate may fold into its code.
_STATISTICS = ("running_mean", "running_var")
_DIGESTED = 2**20  # Elements. A larger tensor is sampled.


def construct(
    build: Callable[..., Any], init: InitArguments, seed: int, device: str
) -> Callable[..., Any]:
    """From one seed on both sides, as KernelBench does, and so with the same random weights."""

    def built_on(place: str) -> Callable[..., Any]:
        arguments = pickle.loads(init.pickled)
        seed_everything(seed)
        with SaltedSeeds(seed):
            if place == "cpu":
                return build(*arguments)
            with torch.device(place):
                return build(*arguments)

    if device == "cuda":
        torch.cuda.init()  # Or its generator would not be there to seed.
    try:
        model = built_on(device if init.on_device else "cpu")
    except (RuntimeError, TypeError) as error:
        if not init.on_device or device != "cuda" or isinstance(error, torch.OutOfMemoryError):
            raise
        model = built_on("cpu")  # It mixes in tensors of the CPU.
    if isinstance(model, torch.nn.Module):
        model.to(device)
    return with_gradients(model, init.backward) if init.backward else model


def weights_of(model: Callable[..., Any]) -> dict[str, torch.Tensor]:
    """Its parameters and buffers."""
    if not isinstance(model, torch.nn.Module):
        return {}
    named = dict(model.named_parameters()) | dict(model.named_buffers())
    return {
        name: tensor
        for name, tensor in named.items()
        if not torch.nn.parameter.is_lazy(tensor)
        and tensor.layout == torch.strided
        and tensor.numel()
    }


def state_of(model: Callable[..., Any]) -> dict[str, torch.Tensor]:
    """The weights that `load_state_dict` would hand on."""
    saved = model.state_dict() if isinstance(model, torch.nn.Module) else {}
    return {name: tensor for name, tensor in weights_of(model).items() if name in saved}


def describe(weights: dict[str, torch.Tensor]) -> list[Weight]:
    def one(name: str, tensor: torch.Tensor) -> Weight:
        flat, constant = computable(tensor.detach()).flatten(), is_constant(tensor)
        sample = flat[:: len(flat) // _DIGESTED | 1].to(_wide(flat))
        digest = hashlib.sha1(sample.contiguous().cpu().numpy().data).hexdigest()
        shape = list(tensor.shape)
        return Weight(name=name, shape=shape, digest=f"{digest}{constant:d}", constant=constant)

    return [one(name, tensor) for name, tensor in weights.items()]


def pair(reference: list[Weight], candidate: list[Weight]) -> dict[str, Weight]:
    """The candidate's weight for each of the reference's names: by name, or else by value."""
    rules: list[Callable[[Weight], object]] = [
        lambda w: (w.name, *w.shape),
        lambda w: (w.name.rpartition(".")[2], w.digest),
        lambda w: w.digest,
    ]
    pairs: dict[str, Weight] = {}
    free = list(candidate)
    for key in rules:
        for wanted in reference:
            match = next((weight for weight in free if key(weight) == key(wanted)), None)
            if match and wanted.name not in pairs:
                pairs[wanted.name] = match
                free.remove(match)
    return pairs


def unseeded(model: Callable[..., Any], other: Callable[..., Any]) -> frozenset[str]:
    """Of two models from different seeds, the parameters and statistics that start alike."""
    first, second = state_of(model), describe(state_of(other))
    learned = {
        name: tensor
        for name, tensor in first.items()
        if isinstance(tensor, torch.nn.Parameter) or name.endswith(_STATISTICS)
    }
    floats = {
        name: tensor for name, tensor in learned.items() if computable(tensor).is_floating_point()
    }
    return frozenset(weight.name for weight in describe(floats) if weight in second)


def perturb(model: Callable[..., Any], names: frozenset[str]) -> None:
    """Ones and zeros hide faults, and any value that is known could be hard-coded."""
    for name, tensor in state_of(model).items():
        if name in names:
            values = tensor.detach().to(_wide(tensor))
            noise = torch.empty_like(values).uniform_(-0.3, 0.3)
            tensor.data.copy_(
                torch.where(values == 0, noise * is_constant(values), values * (1 + noise))
            )


def _wide(tensor: torch.Tensor) -> torch.dtype:
    return torch.complex64 if tensor.is_complex() else torch.float32
