"""Comparing the buffers that a reference updates, such as a batch norm's running statistics."""

from dataclasses import replace
from typing import Any

from farm.judge.comparison import mismatch
from farm.judge.comparison.deviation import deviation, rms, tolerance
from farm.judge.comparison.output_checker import Comparison
from farm.judge.session import Session
from farm.sandbox.confined import Budget
from farm.schema.errors import rejection
from farm.tasks.formats import format_of

CALLS = 8  # The first of L2, whose values are ordinary.
_TF32_TOLERANCE = 4e-3  # Truncating both operands lowers a variance by half of this.


class Updates:
    """The reference starts from the candidate's buffers, and then goes its own way."""

    def __init__(self, session: Session, budget: Budget) -> None:
        self._session, self._budget, self._calls = session, budget, 0
        wanted = session.job.task_info.updates
        self._names = {name: own for name, own in session.weight_names.items() if name in wanted}
        self.missing = [name for name in wanted if name not in self._names]
        # A count of the calls matters only if a statistic depends on it, and then that shows.
        if lost := [name for name in self.missing if format_of(wanted[name].dtype).is_float]:
            words = f"the reference updates {', '.join(lost)}, and it has no such buffer"
            raise rejection("shape", f"{words}: register each, under its name or with its value")
        with session.shared_gpu():
            self.catch_up()

    def catch_up(self) -> None:
        """With calls of the candidate's that the reference has not followed."""
        if self._calls < CALLS:
            own = self._session.candidate.read_weights(self._names, self._budget)
            self._ref = self._exact = own

    def worse_of(self, output: Comparison, arguments: list[Any]) -> Comparison:
        """After a call on these arguments, whose outputs have been compared."""
        self._calls += 1
        if self._calls > CALLS or not self._names:
            return output
        reference, task_info = self._session.checker.reference, self._session.job.task_info
        self._ref = reference.updated(self._ref, arguments, exactly=False)
        if task_info.runs_in_float64:
            self._exact = reference.updated(self._exact, arguments, exactly=True)
        else:
            self._exact = self._ref
        # A running mean may be 0 but for rounding, whose size the variance beside it shows.
        floats = (value for value in self._ref.values() if value.is_floating_point())
        least_scale = max(map(rms, floats), default=0.0) / 100
        loose = self._session.uses_tf32 and self._session.job.options.allow_tf32
        stated = reference.task.tolerance or loose * _TF32_TOLERANCE
        for name, got in self._session.candidate.read_weights(self._names, self._budget).items():
            ref, exact = self._ref[name], self._exact[name]
            found = deviation(got, ref, exact, max(rms(ref), least_scale))
            allowed = tolerance(ref.dtype) and (stated or tolerance(ref.dtype))
            buffer = replace(output, deviation=found.value, tolerance=allowed, worst=None)
            if buffer.excess > max(1, output.excess):
                words = mismatch.describe(f"the buffer {name}", found, allowed, got, ref)
                output = replace(buffer, detail=f"after call {self._calls}, {words}")
        return output
