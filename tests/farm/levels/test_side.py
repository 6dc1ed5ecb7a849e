from contextlib import ExitStack
from unittest.mock import MagicMock

import pytest

from farm.errors import Halt
from farm.levels import side
from farm.levels.side import Side


def test_a_runner_is_weighed_after_its_first_call_and_each_half_second_of_calls(monkeypatch):
    held = MagicMock(return_value=0)
    monkeypatch.setattr(side, "held_bytes", held)
    monkeypatch.setattr(side, "runner_for", MagicMock())
    monkeypatch.setattr(Side, "_suspicions", lambda *_: [])
    monkeypatch.setattr(side, "Arena", MagicMock(return_value=MagicMock(size=0)))
    monkeypatch.setattr(side, "size_for", lambda _: 0)
    job = MagicMock(device="cuda")
    job.facts.cases = [MagicMock(inputs=[], outputs=[])]
    job.options.last_level, job.limits.gpu_memory_gib = "L2", 1
    candidate = Side(job, "candidate", ExitStack(), None)
    candidate.runner.round_trip_s = 0.25

    def call():
        with candidate._inspecting([], []):
            return held.call_count

    assert [call() for _ in range(4)] == [1, 1, 2, 2]
    held.return_value = 2**31
    with pytest.raises(Halt) as halt:
        call()
    assert halt.value.failure.error_class == "memory"
