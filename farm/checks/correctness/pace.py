"""What L2's inputs have cost, and so which further ones it can afford."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from farm.sandbox.confined import Budget
from farm.tasks.info import Shape
from farm.tasks.sizes.space import growth

TIME_SHARE = 0.75  # Of the budget, inside which all but the required inputs must fit.


class Pace:
    """The judge's time counts too, as float64 can take longer than the candidate."""

    def __init__(self, budget: Budget, *, has_axes: bool) -> None:
        self._budget, self._has_axes = budget, has_axes
        self._start, self._allowance = time.thread_time(), budget.allowance
        self._least: dict[str, tuple[Shape, float]] = {}

    @property
    def charged_s(self) -> float:
        return self._budget.spent + time.thread_time() - self._start

    @property
    def spent_s(self) -> float:
        """With what is off the budget, such as tuning."""
        return self.charged_s + self._allowance - self._budget.allowance

    @contextmanager
    def timing(self, shape: Shape) -> Iterator[None]:
        before = self.spent_s
        yield
        _, least = self._least.get(shape.label, (shape, float("inf")))
        self._least[shape.label] = shape, min(least, self.spent_s - before)

    def estimate_s(self, shape: Shape) -> float:
        if not self._has_axes:
            return self._least[shape.label][1]
        sizes = list(shape.sizes.values())
        known = self._least.values()
        return min(seconds * growth(sizes, list(one.sizes.values())) for one, seconds in known)

    def affords(self, seconds: float) -> bool:
        return self.charged_s + seconds < TIME_SHARE * self._budget.seconds
