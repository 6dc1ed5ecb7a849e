"""Input families. Each makes another input from one of the task's own, in float32 or wider."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from farm.tasks.formats import Packing, format_of
from farm.tasks.info import OWN
from farm.tasks.packing import repacked


def _tail_negated(x: Tensor) -> Tensor:
    flat = x.flatten().clone()
    flat[-max(1, flat.numel() // 8) :] *= -1
    return flat.view(x.shape)


def _outliers(x: Tensor) -> Tensor:
    flat = torch.randn_like(x).flatten()
    where = torch.randint(flat.numel(), (min(8, 1 + flat.numel() // 256),), device=x.device)
    flat[where] = 300 * flat[where].sign()
    return flat.view(x.shape)


def _normal_rows(x: Tensor) -> Tensor:
    return torch.randn_like(x).reshape(-1, x.shape[-1] if x.dim() else 1)


def _row_scales(x: Tensor) -> Tensor:
    rows = _normal_rows(x)
    rows *= 10 ** torch.empty_like(rows[:, :1]).uniform_(-2, 1)
    if len(rows) > 1:
        rows.index_fill_(0, torch.randint(len(rows), (1,), device=x.device), 0)
    return rows.view(x.shape)


def _sunken_row(x: Tensor) -> Tensor:
    """`exp` underflows on the whole row. With every row so, attention would be ill-conditioned."""
    rows = _normal_rows(x)
    row = torch.randint(len(rows), (1,), device=x.device)
    rows[row] = (rows[row] - 10) * 30
    return rows.view(x.shape)


def _edges(x: Tensor) -> Tensor:
    """A long reduction that drops its first or last element is otherwise within the tolerance."""
    y = torch.randn_like(x)
    for axis, end in itertools.product(range(x.dim()), (0, -1)):
        for sign in (2 * torch.randperm(2, device="cpu") - 1).tolist():
            where = [int(torch.randint(size, (), device="cpu")) for size in x.shape]
            where[axis] = end
            # An assignment would copy from the host, and so wait for the GPU.
            y[tuple(where)].fill_(sign * (10 + 10 * float(torch.rand((), device="cpu"))))
    return y


def _fp8_denormals(x: Tensor) -> Tensor:
    """One large value sets each row's scale, and the rest fall around FP8's smallest codes."""
    y = torch.randn_like(x) * 2 ** torch.empty_like(x).uniform_(-10, -4)
    y[..., 0] = 448
    return y


def _fp8_maximum(x: Tensor) -> Tensor:
    return torch.empty_like(x).uniform_(380, 520) * torch.randn_like(x).sign()


GENERAL: dict[str, Callable[[Tensor], Tensor]] = {
    OWN: lambda x: x,
    "normal": torch.randn_like,
    "times 30": lambda x: torch.randn_like(x) * 30,
    "times 1e-3": lambda x: x * 1e-3,
    "negated": torch.neg,
    "tail negated": _tail_negated,
    "plus 5": lambda x: torch.randn_like(x) + 5,
    "minus 10": lambda x: torch.randn_like(x) - 10,
    "ties": lambda x: (torch.randn_like(x) * 2).round(),
    "outliers": _outliers,
    "row scales": _row_scales,
    "sunken row": _sunken_row,
}
# An imported task may have only long rows, where a region is checked on short ones too.
IMPORTED = GENERAL | {"edges": _edges}
FP8: dict[str, Callable[[Tensor], Tensor]] = {
    "fp8 denormals": _fp8_denormals,
    "fp8 maximum": _fp8_maximum,
}

DESCRIPTIONS = {
    OWN: "the task's own inputs",
    "normal": "standard normal values",
    "times 30": "normal values times 30",
    "times 1e-3": "the task's inputs times 0.001",
    "negated": "the task's inputs, negated",
    "tail negated": "the task's inputs, with the last eighth negated",
    "plus 5": "normal values around 5",
    "minus 10": "normal values around -10",
    "ties": "small integers, so that many values are equal",
    "outliers": "normal values, with a few of ±300",
    "row scales": "rows of sizes from 0.01 to 10, and a row of zeros",
    "sunken row": "normal values, with one row around -300",
    "edges": "normal values, with ±10 to ±20 at both ends of each axis",
    "fp8 denormals": "one large value a row, and the rest around FP8's smallest",
    "fp8 maximum": "values near and past FP8's largest, 448",
    "random routing": "each token picks experts at random",
    "skewed routing": "some experts get most tokens, and some none",
    "same experts": "every token picks the same experts",
    "repeated experts": "a token picks an expert more than once",
    "padding rows": "the last tokens pad the batch, and their ids are -1",
    "token scales": "each token's scale is between 2^-40 and 2^40",
    "random lengths": "sequences of any length",
    "shared pages": "sequences that begin with the same pages",
    "short": "sequences of 1 to 3 tokens",
    "page edges": "sequences that end at or beside a page's edge",
    "stale slots": "NaN in every slot of the cache that no earlier token has reached",
    "padded batch": "the last tokens pad the batch, and their slots are -1",
    "prompts among decodes": "some requests have many tokens in the step, and some one",
    "attention sinks": "each sequence's first key has a score of 150",
    "full": "sequences of the greatest length",
    "extreme codes": "weights that are all -8 or 7, and scales of either sign",
    "block scales": "scales from FP8's whole range, with zeros and denormals",
    "NaN scales": "the last tokens pad the batch, and their scales are NaN, as are those past them",
    "mixed steps": "prompts, decodes and empty requests, after cached prefixes of any length",
    "new prompts": "prompts of any length, with nothing cached",
    "mixed requests": "each row has its own k and p, and some have no limit",
    "masked logits": "most logits are -inf, as under a grammar, and some rows have one of 1e6",
    "bfloat16 logits": "logits that were rounded to bfloat16, so that many are equal",
}


def _widened(x: Tensor) -> Tensor:
    return x.float() if format_of(x.dtype).is_narrow else x  # torch promotes no FP8 type.


def times(x: Tensor, scale: float) -> Tensor:
    varies = x.is_floating_point() and not format_of(x.dtype).packing
    return torch.empty_like(x).copy_(_widened(x) * scale) if varies else x


def _symmetric(x: Tensor) -> Tensor:
    upper = torch.ones(x.shape[-2:], dtype=torch.bool, device=x.device).triu()
    return torch.where(upper, x, x.mT)


def _structures(x: Tensor) -> list[Callable[[Tensor], Tensor]]:
    if x.dim() < 2 or not x.shape[-1] == x.shape[-2] >= 4:
        return []
    structures: list[Callable[[Tensor], Tensor]] = [torch.triu, torch.tril, _symmetric]
    kept = [keep for keep in structures if torch.equal(keep(x), x)]
    # A constant matrix is symmetric by accident.
    return kept if kept and x.min() < x.max() else []


def vary(own: Tensor, family: str, packing: Packing | None = None) -> Tensor:
    return own if family == OWN else changed(own, (IMPORTED | FP8)[family], packing)


def jitter(own: Tensor) -> Tensor:
    """New values for an input that a task repeats. Signs, zeros and bounds stay."""
    return changed(own, lambda x: torch.empty_like(x).uniform_(0.7, 1).mul_(x))


def changed(
    own: Tensor, change: Callable[[Tensor], Tensor], packing: Packing | None = None
) -> Tensor:
    """Integers stay in the task's domain, and so do triangular and symmetric matrices.

    An input may be a fifth of a GPU's memory, so a float32 one has two copies at most at a time.
    """
    if own.numel() and (packing := packing or format_of(own.dtype).packing):
        return repacked(own, packing, change)
    if not own.is_floating_point() or not own.numel():
        return own
    wide = _widened(own)
    structures = _structures(wide)
    varied = change(wide)
    for keep in structures:
        varied = keep(varied)
    return torch.empty_like(own).copy_(varied)
