"""Giving a reference and a candidate the same parameters, which are not the initial ones."""

import hashlib
from collections.abc import Callable
from typing import Any

import torch

from farm.tasks.facts import Initial
from farm.tasks.tensors import raw_bytes

# Other buffers are tables and masks, which a candidate may fold into its code.
_STATISTICS = ("running_mean", "running_var")


def parameters_of(model: Callable[..., Any]) -> dict[str, torch.Tensor]:
    if not isinstance(model, torch.nn.Module):
        return {}
    statistics = {name: t for name, t in model.named_buffers() if name.endswith(_STATISTICS)}
    everything = {**dict(model.named_parameters()), **statistics}
    return {name: t for name, t in everything.items() if t.is_floating_point() and t.numel()}


def initial_values(model: Callable[..., Any]) -> list[Initial]:
    return [
        Initial(
            name=name,
            shape=list(tensor.shape),
            digest=hashlib.sha1(raw_bytes(tensor).cpu().numpy().data).hexdigest(),
        )
        for name, tensor in parameters_of(model).items()
    ]


def pair(reference: list[Initial], candidate: list[Initial]) -> dict[str, str]:
    """Reference names to candidate names. Both were built from one seed, so values match too."""
    rules: list[Callable[[Initial], object]] = [
        lambda p: (p.name, p.shape),
        lambda p: (p.name.rpartition(".")[2], p.digest),
        lambda p: p.digest,
    ]
    pairs: dict[str, str] = {}
    for key in rules:
        for wanted in reference:
            free = (
                p.name for p in candidate if p.name not in pairs.values() and key(p) == key(wanted)
            )
            if wanted.name not in pairs and (name := next(free, None)):
                pairs[wanted.name] = name
    return pairs


def perturb(model: Callable[..., Any], paired: set[str]) -> None:
    """Ones and zeros hide faults, so they change even where the candidate has no counterpart.

    A random parameter without one is left: the candidate may hold it in another layout.
    """
    for name, tensor in parameters_of(model).items():
        constant = bool(tensor.min() == tensor.max())
        if constant or name in paired:
            noise = torch.empty_like(tensor.data).uniform_(-0.3, 0.3)
            tensor.data.copy_(torch.where(tensor.data == 0, noise * constant, tensor * (1 + noise)))
