"""What a judge keeps from the others on its device."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from harness import SOFTMAX, SOFTMAX_TASK, edited, outcome, request_for

from farm.tasks.execution import MAX_IDLE_GPU_BYTES


def test_a_task_check_gives_way_to_timing_between_its_families(bench, tmp_path):
    calls = tmp_path / "calls"
    counted = (
        f"print(file=open({str(calls)!r}, 'a')); __import__('time').sleep(0.05); return torch."
    )
    task = request_for(SOFTMAX, edited(SOFTMAX_TASK, "return torch.", counted)).task
    with ThreadPoolExecutor() as pool:
        check = pool.submit(bench.facts, task)
        while not (calls.exists() or check.done()):
            time.sleep(0.01)
        with bench.site.device(alone=True):
            before = calls.read_text()
            time.sleep(0.2)
            assert calls.read_text() == before
    assert check.result().families
    assert len(calls.read_text()) > len(before)


@pytest.mark.gpu
def test_a_judge_keeps_little_of_the_gpu_between_candidates_and_none_at_rest(gpu_bench):
    for rows in (2**16, 8):
        task = edited(SOFTMAX_TASK, "rand(8,", f"rand({rows},")
        assert outcome(gpu_bench.verify(SOFTMAX, task)) == "passed"
        assert torch.cuda.memory_reserved() <= MAX_IDLE_GPU_BYTES
    kept = torch.cuda.memory_reserved()
    gpu_bench.judge.rest()
    assert torch.cuda.memory_reserved() < kept
