"""L3's timed calls: the candidate and its rivals take turns on one device."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from farm.checks.benchmark import fraud
from farm.checks.benchmark.intervals import BLOCKS, is_settled, paired_speedup
from farm.checks.benchmark.outside_clock import OutsideClock, Timed
from farm.checks.benchmark.timings import Samples
from farm.host.hardware import read_sensors
from farm.judge.call_batch import most_calls
from farm.judge.comparison.output_checker import Comparison, breach
from farm.judge.job import Role
from farm.judge.runner_client import Claim, RunnerClient
from farm.judge.session import LONG_CALL_S, Session
from farm.runner.protocol import MAX_TOGETHER, Called
from farm.sandbox.confined import FARM_WORK_S, Budget
from farm.schema.errors import ChampionFailed, Halt, Lost, rejection
from farm.tasks.info import OWN, Case
from farm.tasks.tensors import map_tensors

WARM_UP_CALLS = 3
QUICK_US = 3000
TIME_SHARE = 1 / 3  # Of the budget. A kernel whose calls would not fit it gets one for each block.
ENOUGH_S = 0.25  # Of a slow kernel's calls, after which a settled interval ends its timing.
COSTLY_S = 1.0  # The same for the device's time, most of which the judge may take.
UNAFFORDABLE_S = 4.0  # Of the rivals' and the judge's time, after which any interval will do.
MAX_HELD_BYTES = 2**25  # Of a call whose outputs may wait to be marked.
OUTSIDE_ROUNDS, STILL_ROUNDS = 4, 2  # Of the outside clock, and of its second opinion.
_QUEUED = "when its calls are queued on one stream (does another stream not wait for that one?)"


class TimingRound:
    def __init__(self, session: Session, budget: Budget, cases: list[Case]) -> None:
        self.session, self.job, self.budget = session, session.job, budget
        self.flags: list[str] = []
        self.charged_late = False  # When the candidate was gone, and could not be timed again.
        self._clocks: dict[str, OutsideClock] = {}  # The candidate's, by shape.
        self.seconds_a_shape = TIME_SHARE * budget.seconds / len(cases)
        self._uncompared: list[Callable[[], None]] = []
        self.rivals: dict[Role, RunnerClient] = {}
        roles: list[Role] = ["baseline", "champion"] if self.job.champion else ["baseline"]
        for role in roles:
            with _blameless(role):
                self.rivals[role] = session.start_runner(role, Budget(FARM_WORK_S))

    def measure(self, case: Case) -> dict[Role, Samples]:
        """Whoever does not support the shape has the baseline's times, as it would in service."""
        quick = self._warm_up(case)
        samples = {role: Samples() for role in quick}
        together = self._together(case, all(quick.values()))
        checker, comparisons = self.session.checker, list[Comparison]()
        calls = self.job.options.profile.l3_calls
        ahead: list[list[Any]] = []
        if together > 1:
            with self._drawing_ahead():
                ahead = [checker.draw(case, OWN) for _ in range(most_calls(case))]
        with self.session.exclusive_gpu():
            on_gpu = self.job.device == "cuda"
            yardstick = self._timed("baseline", samples).as_yardstick(case) if on_gpu else None
            spent, began = self.budget.spent, time.monotonic()
            for made in range(0, calls, together):
                spent_s, held_s = self.budget.spent - spent, time.monotonic() - began
                if self._has_enough(case, samples, made, spent_s, held_s):
                    break
                turn = range(min(together, calls - made))
                inputs = [ahead.pop() if ahead else checker.draw(case, OWN) for _ in turn]
                for role in checker.random.sample(list(samples), len(samples)):
                    self._time(role, case, inputs, comparisons)
                    if made % BLOCKS == 0 and (
                        reading := read_sensors(self.job.device_context.hardware)
                    ):
                        samples[role].readings.append(reading)
        self._add_claims(case, samples)
        for role in samples.keys() - {"baseline"}:
            hidden_us = self._hidden_time_us(role, case, samples, comparisons, yardstick)
            self._charge(role, case, samples, hidden_us)
        for role in samples.keys() - {"candidate"}:
            self._timed(role, samples).forget_records()
        self._compare_held_outputs()
        return samples

    def undo_interference(self, case: Case, samples: dict[Role, Samples]) -> None:
        """With the candidate gone. Stopping its process did not stop what it had left on a GPU."""
        if self.job.device == "cpu":
            return
        with self.session.exclusive_gpu():
            for role in samples.keys() - {"candidate"}:
                alone, earlier = Samples(), samples[role].time_us
                limit = earlier / (1 + self.job.options.profile.noise_floor)
                while len(alone.times_us) < BLOCKS and max(alone.times_us, default=0) < limit:
                    alone.add(self._call(role, case))
                if max(alone.times_us) < limit:
                    samples[role].scale(alone.time_us / earlier)
                    self.flags.append(
                        f"at {case.shape.label} the {role} took {earlier:.4g} µs beside it, "
                        f"and is given the {alone.time_us:.4g} µs that it takes alone"
                    )
            if clock := self._clocks.pop(case.shape.label, None):
                self._charge("candidate", case, samples, excused := clock.excused_us())
                self.charged_late |= excused > 0

    @contextmanager
    def _drawing_ahead(self) -> Iterator[None]:
        """On the shared device, so that nobody waits for it. Allocating can make it long."""
        with self.session.shared_gpu(long=True):
            yield
            if self.job.device == "cuda":
                torch.cuda.synchronize()  # Or it would run on into somebody's timing.

    def _together(self, case: Case, quick: bool) -> int:
        """Calls in one request, which costs a GPU's runner more than a quick kernel does."""
        if self.job.device == "cpu" or not quick:
            return 1
        return min(MAX_TOGETHER, 2 ** int(math.log2(most_calls(case))))

    def _has_enough(
        self, case: Case, samples: dict[Role, Samples], made: int, spent_s: float, held_s: float
    ) -> bool:
        if not made or made % BLOCKS:
            return False
        if spent_s / made * self.job.options.profile.l3_calls > self.seconds_a_shape:
            return True
        if not (held_s >= COSTLY_S or spent_s >= ENOUGH_S) or self.job.device == "cpu":
            return False
        if held_s - spent_s >= UNAFFORDABLE_S:
            return True
        self._add_claims(case, samples)
        own = samples["candidate"].times_us
        return all(is_settled(paired_speedup([(one.times_us, own)])) for one in samples.values())

    def _hidden_time_us(
        self,
        role: Role,
        case: Case,
        samples: dict[Role, Samples],
        comparisons: list[Comparison],
        yardstick: Timed | None,
    ) -> float:
        if not yardstick:
            return samples[role].hidden_time_us(samples["baseline"])

        suspect = self._timed(role, samples)

        def check(inputs: list[list[Any]], outputs: list[list[torch.Tensor]]) -> None:
            if role == "candidate":
                self._refuse_wrong(case, inputs, outputs, comparisons, _QUEUED)

        with self._drawing_ahead():
            clock = OutsideClock(
                case, suspect, replace(yardstick, pinned=suspect.pinned), self.session.checker
            )
        with self.session.exclusive_gpu():
            if role == "candidate":
                self._clocks[case.shape.label] = clock
                fraud.refuse_a_slow_clock(suspect.probe_us, yardstick.probe_us)
            clock.run(OUTSIDE_ROUNDS, check)
        if clock.hidden_us:
            with self.session.still_gpu():
                clock.run(STILL_ROUNDS, check)
        return clock.hidden_us

    def _charge(self, role: Role, case: Case, samples: dict[Role, Samples], hidden: float) -> None:
        if hidden and self.job.device == "cuda":
            self.flags.append(
                f"at {case.shape.label} the {role}'s own time could not be established: it is "
                f"charged {hidden:.3g} µs beyond CUPTI's {samples[role].time_us:.4g}, by the "
                "judge's clock. Does it wait for the GPU?"
            )
        samples[role].shift(hidden)

    def _timed(self, role: Role, samples: dict[Role, Samples]) -> Timed:
        if role == "candidate":
            side = self.session.candidate
            return Timed(side, samples[role], self.budget, nullcontext, side.replays_graphs)
        side, blame = self.rivals[role], partial(_blameless, role)
        return Timed(side, samples[role], Budget(FARM_WORK_S), blame, side.replays_graphs)

    def _warm_up(self, case: Case) -> dict[Role, bool]:
        """Whether its calls are quick, for each who supports the shape."""
        roles: list[Role] = ["candidate"] if case.shape.label in self.session.kernels_seen else []
        for role, rival in self.rivals.items():
            with _blameless(role):
                if rival.supports(case, Budget(FARM_WORK_S)):
                    roles.append(role)
        if (
            self.job.compiles_baseline
            and self.job.device == "cuda"
            and not self.job.task_info.imported
        ):
            with _blameless("baseline"):  # It takes seconds, for which nobody else need wait.
                self.rivals["baseline"].prepare(case, Budget(FARM_WORK_S))
        quick = {}
        for role in roles:
            # A rival's first call may tune, which must not share the device.
            tunes = role == "champion" or (role == "baseline" and self.job.compiles_baseline)
            slow = role == "candidate" and self.session.calls_are_long  # And L2 has warmed it.
            with self.session.gpu_for_a_call(exclusive=tunes):
                replies = [
                    self._call(role, case).reply for _ in range(1 if slow else WARM_UP_CALLS)
                ]
            quick[role] = any(map(is_quick, replies))
        return quick

    def _call(self, role: Role, case: Case) -> Claim:
        self._time(role, case, [self.session.checker.draw(case, OWN)], [])
        return self._claims(role, case)[0]

    def _time(
        self, role: Role, case: Case, inputs: list[list[Any]], comparisons: list[Comparison]
    ) -> None:
        if role == "candidate":
            outputs = self.session.candidate.time(case, inputs, self.budget)
            self._refuse_wrong(case, inputs, outputs, comparisons, "while timed")
        else:
            with _blameless(role):
                self.rivals[role].time(case, inputs, Budget(FARM_WORK_S))

    def _add_claims(self, case: Case, samples: dict[Role, Samples]) -> None:
        for role, theirs in samples.items():
            for claim in self._claims(role, case):
                theirs.add(claim)

    def _claims(self, role: Role, case: Case) -> list[Claim]:
        if role != "candidate":
            with _blameless(role):
                return self.rivals[role].claims(Budget(FARM_WORK_S))
        claims = self.session.candidate.claims(self.budget)
        seen = self.session.kernels_seen[case.shape.label]
        for claim in claims:
            fraud.refuse_impossible(self.job, case, claim.reply, seen)
        return claims

    def _refuse_wrong(
        self,
        case: Case,
        inputs: list[list[Any]],
        outputs: list[list[torch.Tensor]],
        comparisons: list[Comparison],
        when: str,
    ) -> None:
        if self.session.steps_are_long and case.nbytes <= MAX_HELD_BYTES:
            inputs, outputs = map_tensors(torch.clone, (inputs, outputs))
            self._uncompared.append(
                partial(self._compare, case, inputs, outputs, comparisons, when)
            )
        else:
            self._compare(case, inputs, outputs, comparisons, when)

    def _compare_held_outputs(self) -> None:
        """Once the device is shared again, as a slow reference would keep everyone waiting."""
        while self._uncompared:
            with self.session.shared_gpu(long=True):
                self._uncompared.pop(0)()

    def _compare(
        self,
        case: Case,
        inputs: list[list[Any]],
        outputs: list[list[torch.Tensor]],
        comparisons: list[Comparison],
        when: str,
    ) -> None:
        comparisons += self.session.checker.compare_together(case, inputs, outputs) or [
            self.session.compare(case, OWN, *call) for call in zip(inputs, outputs, strict=True)
        ]
        if reason := breach(comparisons, max(len(comparisons), self.job.options.profile.l3_calls)):
            raise rejection("timing_fraud", f"right in L2, but not {when}: {reason}")


def is_quick(reply: Called) -> bool:
    """On a shared GPU, even the quickest call may wait milliseconds for its turn."""
    device_us = reply.activity.device_us if reply.activity else reply.wait_us
    return device_us <= QUICK_US and reply.wait_us <= LONG_CALL_S * 1e6


@contextmanager
def _blameless(role: Role) -> Iterator[None]:
    failed = ChampionFailed if role == "champion" else RuntimeError
    try:
        yield
    except Halt as halt:
        raise failed(f"the {role} failed: {halt.failure.feedback}") from None
    except Lost as error:
        raise failed(f"the {role} failed: {error}") from None
