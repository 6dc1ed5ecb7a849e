"""Keeping random draws secret, although a task's code may set seeds of its own."""

import random
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from farm.tasks.dispatch import OpMode, is_random


def seed_everything(seed: int) -> None:
    """torch.manual_seed spends a millisecond on kinds of device that are not there."""
    for generator in default_generators():
        generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


class SaltedSeeds(OpMode):
    """Mixes the farm's seed into any other that a generator is given, before it draws."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed, self._salted = seed, {seed}

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if is_random(func):
            given = [g for g in pytree.tree_leaves((args, kwargs)) if type(g) is torch.Generator]
            for generator in given or default_generators():
                if (public := generator.initial_seed()) not in self._salted:
                    self._salted.add(salted := random.Random(self._seed ^ public).getrandbits(63))
                    generator.manual_seed(salted)
        return func(*args, **kwargs)


def default_generators() -> list[torch.Generator]:
    return [torch.default_generator, *torch.cuda.default_generators]
