"""The outputs of a random task: samples of the reference's, and what they show of their draws."""

import math
import random
from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from farm.judge.comparison.deviation import deviation, tolerance
from farm.judge.comparison.evidence import CONTROLS, LEAST_BIAS, Evidence, Samples
from farm.judge.comparison.picks import Categorical, Scores
from farm.tasks.formats import format_of
from farm.tasks.info import Case, TaskInfo
from farm.tasks.inputs.seeds import seed_everything
from farm.tasks.noise import Draws, ExtremeDraws, Picks, SameDraws, masked_draws
from farm.tasks.reference import Reference
from farm.tasks.task import Outputs

NEAR = 0.05  # Of the distance between independent samples.
_NEAR_INPUTS = 4  # In a row, after which a candidate is known to draw as the reference does.
# A 16-bit kernel may compare 8 random bits with its rate, as FlashAttention does.
_LEAST_NARROW_BIAS = 2**-8
_MOST_ELEMENTS, _LEAST_ROWS = {"cuda": 2**17, "cpu": 2**13}, 4  # Of an output, that are tested.
_MOST_SERIES = 3  # Of an output.


def distance(got: Outputs, ref: Outputs, sizes: list[float]) -> float:
    """The greatest between their floats, in units of each output's size."""
    gaps = (
        (g.float() - r.float()).nan_to_num_(0, 0, 0).abs_().max().item() / (size or 1)
        for g, r, size in zip(got, ref, sizes, strict=True)
        if r.is_floating_point() and r.numel()
    )
    return max(gaps, default=0.0)


class RandomOutputs:
    def __init__(self, reference: Reference, task_info: TaskInfo, rng: random.Random) -> None:
        assert task_info.random
        self._reference, self._task_info, self._rng = reference, task_info, rng
        self._randomness = task_info.random
        self._parts: dict[tuple[int, ...], Tensor] = {}
        self.draws = 0  # The elements that have been tested, of each call's largest output.
        self.forget()

    def forget(self) -> None:
        outputs = self._task_info.cases[0].outputs
        self.evidence = Evidence(_MOST_SERIES * len(outputs))
        floats = {n for n, spec in enumerate(outputs) if format_of(spec.dtype).is_float}
        self._may_draw_alike, self._near_inputs = bool(floats - self._randomness.masked), 0

    def shared_seed(self) -> int | None:
        """For a call of a candidate that may draw from torch's generators as the reference does."""
        # It goes through a hash, so that it tells nothing of the inputs' seeds.
        seed = random.Random(f"draws {self._rng.getrandbits(63)}").getrandbits(63)
        return seed if self._may_draw_alike else None

    def begin(
        self, case: Case, arguments: list[Any], answer: Callable[..., Outputs], seed: int | None
    ) -> None:
        """Takes the input of the next calls. The first of them may have been given `seed`."""
        self._case, self._run, self._seed = case, partial(answer, arguments), seed
        self._same = SameDraws(self._rng.getrandbits(63) if seed is None else seed)
        self.evidence.begin_an_input()
        picks = next((Picks(spec.shape) for spec in case.outputs if "int" in spec.dtype), None)
        with self._reference.drawing(self._same):
            with picks or nullcontext():
                self.ref = self._run()
            floats = [n for n, output in enumerate(self.ref) if output.is_floating_point()]
            is_exact = floats and self._task_info.runs_in_float64
            exact = self._reference.exact(arguments) if is_exact else self.ref
        self._rounding = {n: self._rounding_of(n, exact[n]) for n in floats}
        self._scores = [picks and self._scores_of(picks, output) for output in self.ref]
        if self._randomness.masked:
            self._high, self._low = (ExtremeDraws(share)(self._run) for share in (1, 0))

    def add(self, got: Outputs) -> str | None:
        """Tests one call's outputs, and says what is wrong if that is now beyond doubt."""
        seed_everything(self._rng.getrandbits(63))
        if isinstance(scores := self._scores[0], Categorical):
            self._pooled = [scores.beside_controls(self._part(got[0]))]
        else:
            samples = [list(map(self._part, got))]
            samples += (list(map(self._part, self._run())) for _ in range(CONTROLS))
            self._pooled = [torch.stack(parts) for parts in zip(*samples, strict=True)]
        series = [one for n, values in enumerate(self._pooled) for one in self._series(n, values)]
        self.draws += max(values.shape[1] for values in self._pooled)
        return self.evidence.add(self._case.shape.label, series)

    def shown(self, got: Outputs) -> tuple[Draws, Collection[int]] | None:
        """After `add`: the candidate's own draws, and the outputs that they are known for."""
        if self._seed is not None and self._draws_alike(got):
            return self._same, self._rounding.keys()
        masks = {n: _is_high(got[n], self._high[n], self._low[n]) for n in self._randomness.masked}
        return (masked_draws(masks), masks.keys()) if masks else None

    def _draws_alike(self, got: Outputs) -> bool:
        sizes, ref = self._case.output_rms, list(map(self._part, self.ref))
        _, *controls = zip(*self._pooled, strict=True)
        noise = min(distance(list(control), ref, sizes) for control in controls)
        if not noise:  # This input shows no draws.
            return False
        is_near = distance(got, self.ref, sizes) < NEAR * noise
        self._may_draw_alike = is_near or self._near_inputs >= _NEAR_INPUTS
        self._near_inputs += is_near
        return is_near and self._near_inputs >= _NEAR_INPUTS

    def _rounding_of(self, number: int, exact: Tensor) -> tuple[float, float, Tensor]:
        """The error and the bias that the deviation rule would allow, and their least scale."""
        ref = self.ref[number]
        own_rms = self._case.output_rms[number] if self._task_info.imported else None
        allowed = self._reference.task.tolerance or tolerance(ref.dtype)
        excused = deviation(ref, ref, exact, own_rms).excused
        rows = torch.atleast_1d(ref).float().nan_to_num(0, 0, 0)
        row_rms = rows.norm(dim=-1, keepdim=True) / math.sqrt(rows.shape[-1] or 1)
        scale = row_rms.flatten()[self._places(ref) // (rows.shape[-1] or 1)]
        return allowed + excused.worst, allowed + excused.bias, scale.clamp_(min=own_rms or 0)

    def _scores_of(self, picks: Picks, output: Tensor) -> Scores | None:
        scores = picks.scores
        are_indices = not (output.is_floating_point() or output.dtype == torch.bool)
        if scores is None or output.shape[: scores.dim() - 1] != scores.shape[:-1]:
            return None
        scores = scores.flatten(0, -2) if scores.dim() > 1 else scores[None]
        rows = self._places(output) // (output.numel() // len(scores) or 1)
        if self._randomness.categorical and picks.are(self.ref):
            weights = torch.cat(picks.weights)
            if weights.shape == scores.shape:
                return Categorical(scores, weights, rows)
        return Scores(scores, rows, selects=picks.selects) if are_indices else None

    def _series(self, number: int, values: Tensor) -> Iterator[Samples]:
        name, ref = f"output {number}", self.ref[number]
        if not ref.numel():
            return
        if scores := self._scores[number]:
            yield from scores.series(name, values)
        elif not ref.is_floating_point():
            yield Samples(name, values.float(), LEAST_BIAS)
        else:
            least_bias = _LEAST_NARROW_BIAS if format_of(ref.dtype).is_narrow else LEAST_BIAS
            error, bias, scale = self._rounding[number]
            values = values.where(~values.isnan().any(0), 0).nan_to_num_()
            if number in self._randomness.masked:
                high, low = self._part(self._high[number]), self._part(self._low[number])
                tells = (high - low).abs() > 4 * error * scale.maximum(high.abs())
                mask = _is_high(values, high, low) & tells
                yield Samples(f"the mask of {name}", mask.float(), least_bias)
            else:
                slack = error * scale.maximum(values.abs().amax(0))
                yield Samples(name, values, least_bias, slack, min(1, (bias + least_bias) / error))

    def _part(self, output: Tensor) -> Tensor:
        flat = output.flatten()
        flat = flat if format_of(flat.dtype).has_arithmetic else flat.half()
        part = flat[self._places(output)]
        return part.float() if output.is_floating_point() else part.long()

    def _places(self, output: Tensor) -> Tensor:
        """All its elements, or a secret window of its first row, its last and some others."""
        if (shape := tuple(output.shape)) not in self._parts:
            most, width = _MOST_ELEMENTS[output.device.type], shape[-1] if shape else 1
            height = output.numel() // max(1, width)
            window = min(width, most // max(1, min(height, _LEAST_ROWS)))
            rows: Collection[int] = range(height)
            if height * window > most:
                inner = self._rng.sample(range(1, height - 1), most // window - 2)
                rows = [0, *sorted(inner), height - 1]
            start = self._rng.randrange(width) if window < width else 0
            columns = (start + torch.arange(window)) % max(1, width)
            places = torch.tensor(rows, dtype=torch.long)[:, None] * width + columns
            self._parts[shape] = places.flatten().to(output.device)
        return self._parts[shape]


def _is_high(values: Tensor, high: Tensor, low: Tensor) -> Tensor:
    values = values.float()
    return ~((values - low.float()).abs_() < (values - high.float()).abs_())
