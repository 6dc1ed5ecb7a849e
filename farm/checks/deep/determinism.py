"""A deep check: do the same inputs give the same outputs when the schedule is disturbed?"""

import time
from dataclasses import replace
from typing import Any

import torch

from farm.checks.deep.findings import (
    Finding,
    is_crowding,
    new_session,
    patience_after,
    reporting_findings,
)
from farm.judge.comparison.deviation import MAX_FACTOR
from farm.judge.job import Job
from farm.judge.session import Session
from farm.runner import call_modes
from farm.sandbox.confined import Budget
from farm.schema.errors import Halt
from farm.schema.results import DeepResult
from farm.tasks.info import OWN, Case
from farm.tasks.tensors import map_tensors, same_bits

REPEATS = 4  # Of each of two inputs, at each shape.
ENOUGH_S = 8  # After this, no shape is begun and none gets more than one repeat.
FIRST_CALL_S = 30


def check_determinism(job: Job) -> DeepResult:
    result, on_gpu = DeepResult(), job.device == "cuda"
    job = replace(job, rebuild="delayed" if on_gpu and job.language.has_ptx else None)
    with reporting_findings(result), new_session(job) as (session, cases):
        run = _Run(session, result)
        for done, case in enumerate(cases):
            if done and run.is_late:
                result.warn(f"it had time for {done} of {len(cases)} shapes")
                break
            run.repeat(case)
            result.ran = ["repeats", *["competing work"] * on_gpu, *["delays"] * bool(job.rebuild)]
        if job.task_info.requires == "batch-invariant":
            for _ in range(REPEATS):  # Rounding to a narrow type hides most differences.
                run.shrink_the_batch([case for case in cases if case.shape.timed])
            result.ran.append("batch invariance")
    return result


class _Run:
    def __init__(self, session: Session, result: DeepResult) -> None:
        self._session, self._job, self._result = session, session.job, result
        self._first_calls: dict[str, Budget] = {}
        self._end = time.monotonic() + ENOUGH_S

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self._end

    def repeat(self, case: Case) -> None:
        """Two inputs take turns, or what one call left in memory would be right for the next."""
        inputs, firsts = [self._draw(case), self._draw(case)], []
        for number in range(2 * (1 + REPEATS)):
            arguments = inputs[number % 2]
            with self._session.shared_gpu():
                outputs = self._call(case, arguments)
                if number < 2:
                    firsts.append(outputs)
                    self._refuse_wrong(case, arguments, outputs)
                    continue
                if not all(map(same_bits, outputs, firsts[number % 2])):
                    self._refuse_wrong(case, arguments, outputs)
                    self._note_noise(case)
            self._result.outputs = self._result.outputs or "bit-exact"
            if self.is_late:
                return

    def shrink_the_batch(self, cases: list[Case]) -> None:
        """The timed shapes differ only in their tokens, and the most come first."""
        whole, *parts = cases
        tokens, arguments = whole.shape.sizes["tokens"], self._draw(whole)
        with self._session.shared_gpu():
            wanted = self._call(whole, arguments)
            for part in parts:
                got = self._call(part, _last_rows(arguments, tokens, part))
                if not all(map(same_bits, got, _last_rows(wanted, tokens, part))):
                    raise Finding(
                        "race",
                        f"the task requires batch invariance, and the rows at {part.shape.label} "
                        f"get other bits than the same rows at the end of {whole.shape.label}",
                    )

    def _draw(self, case: Case) -> list[Any]:
        with self._session.shared_gpu():
            return self._session.checker.draw(case, OWN)

    def _call(self, case: Case, arguments: list[Any]) -> list[torch.Tensor]:
        first = self._first_calls.get(case.shape.label)
        budget = patience_after(first) if first else Budget(FIRST_CALL_S)
        self._first_calls.setdefault(case.shape.label, budget)
        # The first call may tune, which neither the watch nor other work should be part of.
        call_mode = call_modes.amid_other_work if first and self._job.device == "cuda" else None
        try:
            answer = self._session.candidate.call(
                case, arguments, budget, "memory" if first else "nothing", call_mode
            )
        except Halt as halt:
            fault = halt.failure
            if is_crowding(halt) or not (first or fault.error_class == "memory"):
                raise
            self._result.outputs = "race"
            words = f"with its schedule disturbed, at {case.shape.label}: {fault.feedback}"
            raise Finding("memory" if fault.error_class == "memory" else "race", words) from None
        return [output.clone() for output in answer.outputs]

    def _refuse_wrong(self, case: Case, arguments: list[Any], outputs: list[torch.Tensor]) -> None:
        comparison = self._session.compare(case, OWN, arguments, outputs)
        if comparison.excess > MAX_FACTOR:
            self._result.outputs = "race"
            raise Finding(
                "race",
                f"with its schedule disturbed it is wrong {comparison}\nA warp, block or "
                "stream reads what another has not yet written, or overwrites what another still "
                "needs",
            )
        if comparison.excess > 1:
            self._result.warn(f"a repeat is a little over the tolerance at {comparison.shape}")

    def _note_noise(self, case: Case) -> None:
        self._result.outputs = "rounding noise"
        if self._job.task_info.requires:
            raise Finding(
                "race",
                f"the task requires bit-exact outputs, and two calls on one input differ at "
                f"{case.shape.label}: add in a fixed order, and not with atomics",
            )


def _last_rows(tree: Any, tokens: int, part: Case) -> Any:
    def cut(tensor: torch.Tensor) -> torch.Tensor:
        return tensor[-part.shape.sizes["tokens"] :] if tensor.shape[:1] == (tokens,) else tensor

    return map_tensors(cut, tree)
