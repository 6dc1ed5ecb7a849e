"""Watching and fixing a reference's random draws, op by op."""

import random
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from farm.tasks.dispatch import OpMode, is_random, op_name
from farm.tasks.inputs.seeds import seed_everything
from farm.tasks.tensors import tensors_in

Run = Callable[[], list[Tensor]]
# Runs a reference with its draws fixed. It is told whether that run is in float64.
Draws = Callable[[Run, bool], list[Tensor]]
_UNIFORM = ("rand", "rand_like", "uniform")


def _dropped_out(mask: Tensor, x: Tensor, p: float, *_: Any) -> tuple[Tensor, Tensor]:
    """What a GPU's fused dropout returns with that mask."""
    return x * mask * (1 / (1 - p)), mask


class SameDraws(OpMode):
    """Draws from a seed in its first run, and replays that in the others.

    The seed alone would not do, as torch draws other numbers for other types.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed, self._seeds_after = seed, random.Random(seed)
        self._drawn: list[Tensor] = []

    def __call__(self, run: Run, wide: bool) -> list[Tensor]:
        self._replayed, self._wide = iter(self._drawn[:]), wide
        seed_everything(self._seed)
        with self:
            outputs = run()
        seed_everything(self._seeds_after.getrandbits(63))
        return outputs

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result, is_dropout = func(*args, **kwargs), op_name(func) == "native_dropout"
        if not (is_dropout or (is_random(func) and isinstance(result, Tensor))):
            return result
        if (drawn := next(self._replayed, None)) is None:
            self._drawn.append((result[1] if is_dropout else result).clone())
            return result
        if is_dropout:
            return _dropped_out(drawn, *args)
        widens = self._wide and result.is_floating_point() and not func._schema.is_mutable
        return drawn.to(torch.float64, copy=True) if widens else result.copy_(drawn)


class ExtremeDraws(OpMode):
    """Makes that share of the Bernoulli and uniform draws the highest, and the rest the lowest."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self._share = share

    def __call__(self, run: Run, wide: bool = False) -> list[Tensor]:
        with self:
            return run()

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result, name = func(*args, **kwargs), op_name(func).removesuffix("_")
        if name == "native_dropout":
            return _dropped_out(result[1].bernoulli_(self._share), *args)
        if name == "bernoulli":
            return result.bernoulli_(self._share)
        if name in _UNIFORM and len(args) == 1:
            return result.bernoulli_(self._share).mul_(1 - torch.finfo(result.dtype).eps / 2)
        return result


def masked_draws(masks: Mapping[int, Tensor]) -> Draws:
    """For outputs, by their numbers, whose every element has one of two values."""

    def draws(run: Run, wide: bool) -> list[Tensor]:
        pairs = enumerate(zip(ExtremeDraws(1)(run), ExtremeDraws(0)(run), strict=True))
        return [high.where(masks[n], low) if n in masks else high for n, (high, low) in pairs]

    return draws


class Picks(OpMode):
    """What a sampler picks its indices by, in a run whose output has that shape."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self._rows = {shape, shape[:-1]} - {()} or {()}
        self.scores: Tensor | None = None  # The last logits before it drew or sorted.
        self.selects = False  # It takes some of a row's values by their order.
        self._has_scores = False
        self.weights: list[Tensor] = []  # Of each call of `multinomial`, as rows.
        self._picked: list[Tensor] = []

    def are(self, outputs: list[Tensor]) -> bool:
        """Whether those are just what `multinomial` returned, one for each row."""
        if len(outputs) > 1 or len({weights.shape[1] for weights in self.weights}) != 1:
            return False
        picked = torch.cat(self._picked)
        is_one_a_row = len(picked) == sum(map(len, self.weights))
        return is_one_a_row and torch.equal(picked, outputs[0].flatten().to(picked))

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        selects = op_name(func) in ("topk", "sort")
        self.selects |= selects
        if not self._has_scores:
            for x in [] if is_random(func) and func._schema.is_mutable else tensors_in(args):
                if x.is_floating_point() and x.shape[:-1] in self._rows and x.shape[-1:] > (1,):
                    self.scores = x
            if self.scores is not None and (selects or is_random(func)):
                self.scores, self._has_scores = self.scores.float().clone(), True
        result = func(*args, **kwargs)
        if op_name(func) == "multinomial":
            self.weights.append(args[0].view(-1, args[0].shape[-1]).clone())
            self._picked.append(result.flatten().clone())
        return result


class ValidDraws(OpMode):
    """Raises for what is no probability, where a GPU would assert and lose its context."""

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op_name(func)
        is_negative = name in ("multinomial", "bernoulli", "poisson") and not (args[0] >= 0).all()
        if is_negative or (name in ("argmax", "max") and args[0].isnan().any()):
            raise ValueError(f"{name} was given no probabilities")
        return func(*args, **kwargs)
