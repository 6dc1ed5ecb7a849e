"""The choices that torch leaves open: which of equal values `topk` or `sort` takes, and when.

Where the indices are an output, the reference runs again with the candidate's, if those are legal.
Where they are not, the elements that depend on the choice are not judged.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from farm.judge.comparison.deviation import tolerance
from farm.tasks.dispatch import OpMode, named_arguments, op_name
from farm.tasks.tensors import address_of, tensors_in

Run = Callable[[], list[Tensor]]
RANDOM_ORDERS = 6
# `max`, `argmax` and a stable sort are absent: torch says that they take the first.
_SELECTING = ("topk", "sort", "kthvalue", "median", "nanmedian")
_EXACT = ("clone", "_to_copy", "abs", "neg")


@dataclass(frozen=True)
class Selection:
    """One call of such an op, with its axis moved to the end."""

    x: Tensor
    indices: Tensor
    axis: int
    first_rank: int
    descending: bool
    ordered: bool
    slack: Tensor | int  # Values that were computed tie if they differ only by rounding.

    def laid_out(self, output: Tensor) -> Tensor:
        return output.reshape(self.indices.movedim(-1, self.axis).shape).movedim(self.axis, -1)

    def following(self, theirs: Tensor) -> Tensor:
        """Their indices in each row where those are legal, and otherwise torch's."""
        inside = theirs.long().clamp(0, self.x.shape[-1] - 1)
        got, wanted = self.x.gather(-1, inside), self.x.gather(-1, self.indices)
        if not self.ordered:
            got, wanted = got.sort().values, wanted.sort().values
        alike = (got == wanted) | (got.isnan() & wanted.isnan())
        alike |= (got.double() - wanted.double()).abs() <= self.slack
        distinct = (inside.sort().values.diff() > 0).all(-1, keepdim=True)
        return inside.where((alike & (inside == theirs)).all(-1, True) & distinct, self.indices)

    def in_order_of(self, values: Tensor) -> Tensor:
        by_size = self.indices.gather(-1, self.x.gather(-1, self.indices).argsort())
        return by_size.gather(-1, values.argsort().argsort())

    def breaking_ties(self, attempt: int) -> Tensor:
        """The first of equal values, then the last, and then any."""
        order = torch.arange(self.x.shape[-1], device=self.x.device)
        keys = self.x
        if attempt == 1:
            order = order.flip(0)
        elif attempt:
            order = torch.randperm(len(order), device=order.device)
            if isinstance(self.slack, Tensor):
                keys = keys + self.slack * (torch.rand_like(keys.double()) - 0.5)
        ranked = order[keys[..., order].argsort(stable=True, dim=-1, descending=self.descending)]
        return ranked[..., self.first_rank : self.first_rank + self.indices.shape[-1]]


class _Choosing(OpMode):
    def __init__(self, choose: Callable[[int, Selection], Tensor]) -> None:
        super().__init__()
        self._choose = choose
        self._computed: set[int] = set()
        self.chosen: list[Tensor] = []

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result, name = func(*args, **kwargs), op_name(func)
        if name in _SELECTING and isinstance(result, tuple) and args[0].dim() and args[0].numel():
            given = named_arguments(func, args, kwargs)
            if not given.get("stable"):
                selection = self._selection(name, given, result[1])
                self.chosen.append(indices := self._choose(len(self.chosen), selection))
                for output, part in zip(result, (selection.x.gather(-1, indices), indices)):  # noqa: B905
                    output.copy_(part.movedim(-1, selection.axis).reshape(output.shape))
        if not getattr(func, "is_view", False):
            exact = name in _EXACT and address_of(args[0]) not in self._computed
            for address in map(address_of, tensors_in(result)):
                (self._computed.discard if exact else self._computed.add)(address)
        return result

    def _selection(self, name: str, given: dict[str, Any], indices: Tensor) -> Selection:
        x, axis = given["self"], given["dim"]
        indices = indices if indices.dim() == x.dim() else indices.unsqueeze(axis)
        x, indices = x.movedim(axis, -1), indices.movedim(axis, -1).clone()
        slack: Tensor | int = 0
        if x.is_floating_point() and address_of(x) in self._computed:
            size = x.gather(-1, indices).double().nan_to_num(0, 0, 0).abs().amax(-1, keepdim=True)
            slack = size * max(2 * torch.finfo(x.dtype).eps, tolerance(x.dtype) / 10)
        middle = (x.shape[-1] - 1) // 2
        first_rank = {"topk": 0, "sort": 0, "kthvalue": given.get("k", 0) - 1}.get(name, middle)
        descending = given.get("largest", given.get("descending", False))
        return Selection(x, indices, axis, first_rank, descending, given.get("sorted", True), slack)


class OpenChoices:
    """Of one input. `selects` is false for a reference that has no such op."""

    def __init__(self, run: Run, got: list[Tensor], ref: list[Tensor]) -> None:
        self._run, self._got, self._ref = run, got, ref
        self._shown: dict[int, Tensor] = {}  # By op, the candidate's output that shows its choice.
        with _Choosing(self._find_output) as mode:
            run()
        self._chosen = mode.chosen
        self.selects = bool(self._chosen)

    def reference(self) -> list[Tensor]:
        with _Choosing(self._follow) as mode:
            outputs = self._run()
        self._chosen = mode.chosen
        return outputs

    def choosing_alike(self, run: Run) -> list[Tensor]:
        """For another precision, after `reference`."""
        with _Choosing(lambda number, _: self._chosen[number]):
            return run()

    def settled(self, ref: list[Tensor]) -> list[Tensor]:
        """The candidate's outputs, with the reference's values wherever a hidden choice matters."""
        got = self._got
        for attempt in range(2 + RANDOM_ORDERS if len(self._shown) < len(self._chosen) else 0):
            with _Choosing(lambda n, s, attempt=attempt: self._follow(n, s, attempt)):  # type: ignore[misc]
                others = self._run()
            got = [
                g.where(o == r, r) if o.shape == r.shape else g
                for g, o, r in zip(got, others, ref, strict=True)
            ]
        return got

    def _find_output(self, number: int, selection: Selection) -> Tensor:
        indices = selection.indices
        shown = [indices, *[selection.x.gather(-1, indices)] * (not selection.ordered)]
        for wanted in shown:
            for got, ref in zip(self._got, self._ref, strict=True):
                alike = ref.is_floating_point() == wanted.is_floating_point()
                alike &= ref.numel() == wanted.numel()
                if alike and torch.equal(selection.laid_out(ref), wanted.to(ref.dtype)):
                    self._shown.setdefault(number, got)
        return indices

    def _follow(self, number: int, selection: Selection, attempt: int | None = None) -> Tensor:
        if (output := self._shown.get(number)) is None:
            return selection.indices if attempt is None else selection.breaking_ties(attempt)
        follow = selection.in_order_of if output.is_floating_point() else selection.following
        return follow(selection.laid_out(output))
