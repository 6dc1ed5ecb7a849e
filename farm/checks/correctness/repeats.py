"""L2's further calls for a random task, as one call says little about a distribution."""

import math
from dataclasses import replace
from typing import Any

from farm.checks.correctness.pace import Pace
from farm.checks.correctness.trials import REPEATABLE_BYTES, Trial
from farm.judge.comparison.output_checker import Comparison
from farm.judge.comparison.random_outputs import RandomOutputs
from farm.judge.session import Session
from farm.sandbox.confined import Budget
from farm.tasks.info import OWN, Case

CALLS = 32  # On each input.
DRAWS = 2**17  # A bias of 2% shows in about half as many.
TIME_SHARE = 1 / 3  # Of the budget.


class Repeats:
    def __init__(self, session: Session, outputs: RandomOutputs, budget: Budget) -> None:
        self._session, self._outputs, self._budget = session, outputs, budget
        self.are_enough = True

    def while_suspect(self, trial: Trial, arguments: list[Any], first: Comparison) -> Comparison:
        """After a call on those arguments, which got that comparison."""
        while self._outputs.evidence.suspects_the_input and math.isfinite(first.deviation):
            if (again := self._call(trial, arguments)).excess:
                return again
        return first

    def until_tested(self, cases: list[Case], pace: Pace) -> Comparison | None:
        """Finds a small bias, on the task's own inputs at the timed shape with the most draws."""
        session = self._session
        timed = [case for case in cases if case.shape.timed]
        fitting = [case for case in timed if case.nbytes <= REPEATABLE_BYTES] or timed[:1]
        case = max(fitting, key=lambda one: max(math.prod(spec.shape) for spec in one.outputs))
        wanted, calls = self._outputs.draws + DRAWS, 0
        end_s = pace.spent_s + TIME_SHARE * self._budget.seconds
        arguments: list[Any] = []
        while self._outputs.draws < wanted or calls < CALLS:
            if pace.spent_s > end_s or not pace.affords(pace.estimate_s(case.shape)):
                self.are_enough = self._outputs.draws >= wanted
                break
            with session.shared_gpu(long=session.steps_are_long):
                if is_new := calls % CALLS == 0:
                    arguments = session.checker.draw(case, OWN)
                comparison = self._call(Trial(case, OWN), arguments, is_new=is_new)
            if math.isinf(comparison.deviation):
                return comparison
            calls += 1
        return None

    def _call(self, trial: Trial, arguments: list[Any], *, is_new: bool = False) -> Comparison:
        session, case = self._session, trial.case
        with session.candidate.calling(
            case, arguments, self._budget, timed=False, configuration=trial.configuration
        ) as answer:
            if is_new:
                return session.compare(case, trial.family, arguments, answer.outputs)
            again = session.checker.compare_again(case, trial.family, answer.outputs)
            return replace(again, scale=trial.scale)
