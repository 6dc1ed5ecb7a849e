"""Promotion where L3 decides. A runner's folder outlives it, so a candidate can tell it is back."""

import pytest
from harness import SOFTMAX_TASK, edited, outcome

SLOW = "        __import__('time').sleep(0.004)\n        return torch.softmax"
TASK = edited(SOFTMAX_TASK, "        return torch.softmax", SLOW) + "INPUT_FAMILIES = ['own']\n"
CANDIDATE = """
import os, time, torch
class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.again = os.path.exists("was-timed")
        self.calls = 0
    def forward(self, x):
        self.calls += 1
        if self.calls == 60:
            open("was-timed", "w").close()
        if self.again:
            {}
        return x.softmax(1)
"""


def competing(bench, statement):
    options = {"until": "L3", "allow_library": True, "profile": {"competitive": True}}
    return bench.verify(CANDIDATE.format(statement), TASK, **options)


@pytest.mark.parametrize(
    ("statement", "holds"),
    [pytest.param("pass", True, marks=pytest.mark.slow), ("time.sleep(0.005)", False)],
)
def test_a_win_counts_only_if_it_repeats_in_new_processes(bench, statement, holds):
    record = competing(bench, statement)
    assert (outcome(record), record.l3.wins) == ("passed", True), record.feedback
    assert record.confirmation.holds is holds, record.confirmation


def test_a_winner_that_is_then_wrong_is_rejected(bench):
    record = competing(bench, "x = 2 * x")
    assert (outcome(record), record.confirmation) == ("rejected L2 numerical", None)
    assert "verified again" in record.feedback
