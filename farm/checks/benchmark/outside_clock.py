"""A runner's CUPTI figures are claims, so on a GPU the judge times a batch of its calls as well.

The baseline's runner is trusted, and runs the same batch with a yardstick: calls that only fill
their outputs. What the judge sees beyond that claim is the cost of a batch. The baseline itself
would not show it, as a reference may wait for the GPU, or launch more than can be queued.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from farm.checks.benchmark.timings import Samples
from farm.judge.call_batch import BatchTime, CallBatch, most_calls
from farm.judge.comparison.output_checker import OutputChecker
from farm.judge.runner_client import RunnerClient
from farm.sandbox.confined import Budget
from farm.tasks.info import OWN, Case

YARDSTICK_BATCHES = 5  # In a round, at most.
CHECKED_CALLS = 8  # Of each round: the last, and others chosen in secret.
ENOUGH_US = 4000  # Of the slower side's device time, in a round.
MAX_QUEUED = 900  # CUDA blocks a launch when about 1,000 are waiting.
FARM_LAUNCHES = 2  # To empty the cache before each call. The copy of each output is one more.
# After so long a runner is taken to be waiting for the device. It grows with each round.
QUEUEING_S, MAX_QUEUEING_S = 0.05, 0.2
GAP_US = 1.0  # Between two queued launches, which a claim leaves out.
GRAPH_US = 2.0  # What a graph's launch adds to that.
# How far from the judge's clock an honest claim may be.
OWN_SHARE, YARDSTICK_SHARE, GAP_SHARE, BATCH_US, CALL_US = 0.08, 0.02, 0.6, 8, 0.7
HANDOVER_SHARE = 0.02  # By which copies into two runners' memory may differ.
Check = Callable[[list[list[Any]], list[list[torch.Tensor]]], None]  # Inputs and outputs.


@dataclass(frozen=True)
class Timed:
    """A side with its claims at one shape. `blame` says whose fault its failures are."""

    side: RunnerClient
    claims: Samples
    budget: Budget
    blame: Callable[[], AbstractContextManager[object]]
    pinned: bool = False
    is_yardstick: bool = False

    def probe_us(self) -> float:
        with self.blame():
            return self.side.probe_us(self.budget)

    def as_yardstick(self, case: Case) -> "Timed":
        claims = Samples()
        with self.blame():
            for claim in self.side.yardstick(case, self.budget):
                claims.add(claim)
        return replace(self, claims=claims, is_yardstick=True)

    def forget_records(self) -> None:
        with self.blame():
            self.side.forget_records(self.budget)

    def unclaimed(self, batch: CallBatch, patience_s: float) -> BatchTime:
        with self.blame():
            queue = replace(batch.queue, pinned=self.pinned, yardstick=self.is_yardstick)
            self.side.queue(batch, queue, patience_s, self.budget)
        total_us, handover_us = batch.reading()
        return BatchTime(total_us - self.claims.time_us, handover_us)


def with_fair_handover(own: BatchTime, yardsticks_handover_us: float) -> float:
    """Its total, had its memory filled as fast: 20 µs in 4 GB outweighs a small kernel.

    A runner could work while it is being filled, so only a small difference is evened out, and
    none that the slack allows for already.
    """
    most = max(0, HANDOVER_SHARE * yardsticks_handover_us - BATCH_US)
    return own.total_us - max(-most, min(own.handover_us - yardsticks_handover_us, most))


def least_repeated(read: Callable[[], float], least: float, slack: float) -> float:
    """Reads on until one bears out the least, as a disturbed yardstick would excuse any claim."""
    for _ in range(YARDSTICK_BATCHES):
        earlier, reading = least, read()
        least = min(earlier, reading)
        if abs(reading - earlier) <= slack:
            break
    return least


class OutsideClock:
    """For one suspect at one shape. A disturbance only ever adds time, so the quickest counts."""

    def __init__(
        self, case: Case, suspect: Timed, yardstick: Timed, checker: OutputChecker
    ) -> None:
        self._case, self._suspect, self._yardstick = case, suspect, yardstick
        self._checker = checker
        ours, theirs = suspect.claims, yardstick.claims
        launches = max(ours.launches, theirs.launches) + FARM_LAUNCHES + len(case.outputs)
        launches += suspect.pinned * len(case.inputs)
        enough = math.ceil(ENOUGH_US / max(ours.time_us, theirs.time_us))
        self._calls = max(1, min(most_calls(case), MAX_QUEUED // launches, enough))
        self._gaps = GAP_US * (ours.launches - theirs.launches) + GRAPH_US * suspect.pinned
        self._slack = OWN_SHARE * ours.time_us + YARDSTICK_SHARE * theirs.time_us
        self._slack += GAP_SHARE * abs(self._gaps) + BATCH_US / self._calls + CALL_US
        self._own: list[BatchTime] = []
        self._overhead = self._handover = math.inf
        self._rounds = 0
        self._batch: CallBatch | None = self._draw()  # Before it needs the device to itself.

    @property
    def hidden_us(self) -> float:
        """What each call takes beyond its claim, or 0 once a round has borne it out."""
        own = min(with_fair_handover(reading, self._handover) for reading in self._own)
        hidden = own - self._overhead - self._gaps
        return hidden if hidden > self._slack else 0.0

    @property
    def _patience_s(self) -> float:
        return min(self._rounds * QUEUEING_S, MAX_QUEUEING_S)

    def run(self, rounds: int, check: Check) -> None:
        for _ in range(rounds):
            if self._rounds:  # The suspect has seen this batch.
                self._batch = None  # So that two never need room at once.
                self._batch = self._draw()
            self._rounds += 1
            self._round(check)
            if not self.hidden_us:
                return

    def excused_us(self) -> float:
        """With the suspect gone: what it had hidden by slowing the yardstick's batches."""
        hidden, overhead = self.hidden_us, self._overhead
        self._time_the_yardstick()
        return self.hidden_us - hidden if self._overhead < overhead - self._slack else 0.0

    def _draw(self) -> CallBatch:
        return CallBatch(self._case, self._calls, partial(self._checker.draw, self._case, OWN))

    def _round(self, check: Check) -> None:
        batch = self._batch
        assert batch
        self._time_the_yardstick()
        self._suspect.forget_records()
        self._own.append(self._suspect.unclaimed(batch, self._patience_s))
        *others, last = batch.queue.calls
        checked = [last, *self._checker.random.sample(others, min(len(others), CHECKED_CALLS - 1))]
        check(list(map(batch.arguments, checked)), list(map(batch.outputs, checked)))

    def _time_the_yardstick(self) -> None:
        self._yardstick.forget_records()  # Or CUPTI might hand its records over in mid-batch.
        self._overhead = least_repeated(self._read_overhead, self._overhead, self._slack)

    def _read_overhead(self) -> float:
        assert self._batch
        reading = self._yardstick.unclaimed(self._batch, self._patience_s)
        self._handover = min(self._handover, reading.handover_us)
        return reading.total_us
