"""A runner's CUPTI figures are claims, so on a GPU the judge times a batch of its calls as well.

The baseline's runner is trusted. What the judge sees beyond its claim is the cost of a batch.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from farm.levels.batch import Batch, most_calls
from farm.levels.examiner import Examiner
from farm.levels.side import Side
from farm.levels.timings import Samples
from farm.sandbox.confined import Budget
from farm.tasks.facts import OWN, Case

CHECKED_CALLS = 8  # Of each round: the last, and others chosen in secret.
ENOUGH_US = 4000  # Of the slower side's device time, in a round.
MAX_QUEUED = 900  # CUDA blocks a launch when about 1,000 are waiting.
FARM_LAUNCHES = 2  # To empty the cache before each call. The copy of each output is one more.
QUEUEING_S = 0.05  # After so long a runner is taken to be waiting for the device.
GAP_US = 1.0  # Between two queued launches, which a claim leaves out.
# How far from the judge's clock an honest claim may be.
OWN_SHARE, BASELINE_SHARE, GAP_SHARE, BATCH_US, CALL_US = 0.08, 0.02, 0.6, 8, 0.7


@dataclass(frozen=True)
class Timed:
    """A side with its claims at one shape. `blame` says whose fault its failures are."""

    side: Side
    claims: Samples
    budget: Budget
    blame: Callable[[], AbstractContextManager[object]]

    def probe_us(self) -> float:
        with self.blame():
            return self.side.probe_us(self.budget)

    def forget_queued(self) -> None:
        with self.blame():
            self.side.forget_queued(self.budget)

    def unclaimed_us(self, batch: Batch, patience_s: float) -> float:
        with self.blame():
            self.side.queue(batch, patience_s, self.budget)
        return batch.elapsed_us() / len(batch.queue.calls) - self.claims.time_us


def hidden_time_us(
    case: Case,
    suspect: Timed,
    baseline: Timed,
    examiner: Examiner,
    check: Callable[[list[list[Any]], list[list[torch.Tensor]]], None],
    rounds: int,
) -> float:
    """What each of the suspect's calls takes beyond its claim, or 0 once a round bears it out.

    A disturbance only ever adds time, so the quickest round counts.
    """
    ours, theirs = suspect.claims, baseline.claims
    launches = max(ours.launches, theirs.launches) + FARM_LAUNCHES + len(case.outputs)
    enough = math.ceil(ENOUGH_US / max(ours.time_us, theirs.time_us))
    calls = max(1, min(most_calls(case), MAX_QUEUED // launches, enough))
    gaps = GAP_US * (ours.launches - theirs.launches)
    slack = OWN_SHARE * ours.time_us + BASELINE_SHARE * theirs.time_us
    slack += GAP_SHARE * abs(gaps) + BATCH_US / calls + CALL_US

    own = overhead = math.inf
    for number in range(1, rounds + 1):
        for timed in (baseline, suspect):  # Or CUPTI might hand them over in mid-batch.
            timed.forget_queued()
        batch = Batch(case, calls, partial(examiner.draw, case, OWN))
        patience_s = number * QUEUEING_S
        # Twice, as one disturbed batch of the baseline's would excuse any claim.
        overhead = min(overhead, *(baseline.unclaimed_us(batch, patience_s) for _ in range(2)))
        own = min(own, suspect.unclaimed_us(batch, patience_s))
        *others, last = batch.queue.calls
        checked = [last, *examiner.random.sample(others, min(calls, CHECKED_CALLS) - 1)]
        check(list(map(batch.arguments, checked)), list(map(batch.outputs, checked)))
        del batch
        if own - overhead - gaps <= slack:
            return 0.0
    return own - overhead - gaps
