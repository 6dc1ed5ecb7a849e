from contextlib import ExitStack
from unittest.mock import MagicMock

import pytest

from farm.judge import runner_client
from farm.judge.runner_client import RunnerClient
from farm.runner.protocol import Calls, Finish, Forget
from farm.schema.errors import Halt


@pytest.fixture
def candidate(monkeypatch):
    monkeypatch.setattr(runner_client, "runner_for", MagicMock())
    monkeypatch.setattr(RunnerClient, "_suspicions", lambda *_: [])
    monkeypatch.setattr(runner_client, "Arena", MagicMock(return_value=MagicMock(size=0)))
    monkeypatch.setattr(runner_client, "size_for", lambda _: 0)
    job = MagicMock(device="cuda")
    job.task_info.cases = [MagicMock(inputs=[], outputs=[])]
    job.options.last_level, job.limits.gpu_memory_gib = "L2", 1
    return RunnerClient(job, "candidate", ExitStack(), None)


def test_the_records_of_queued_calls_are_dropped_once_and_before_a_timed_call(candidate):
    candidate.runner.ask.return_value.calls = [MagicMock()]
    candidate.queue(MagicMock(), "queue", 0, None)
    for _ in range(2):
        candidate.probe_us(None)
    sent = [type(call.args[0]) for call in candidate.runner.ask.call_args_list]
    assert sent == [str, Finish, Forget, Calls, Calls]


def test_a_runner_is_weighed_after_its_first_call_and_each_half_second(candidate, monkeypatch):
    held = MagicMock(return_value=0)
    monkeypatch.setattr(runner_client, "held_bytes", held)
    candidate.runner.round_trip_s = 0.25

    def call():
        with candidate._inspecting([], []):
            return held.call_count

    assert [call() for _ in range(4)] == [1, 1, 2, 2]
    held.return_value = 2**31
    with pytest.raises(Halt) as halt:
        call()
    assert halt.value.failure.error_class == "memory"
