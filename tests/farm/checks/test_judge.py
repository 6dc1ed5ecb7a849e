"""What a judge keeps from the others on its device."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from harness import SOFTMAX, SOFTMAX_TASK, edited, outcome, request_for, softmax_that

from farm.schema.errors import Crowded
from farm.tasks.execution import MAX_IDLE_GPU_BYTES


def test_a_task_check_gives_way_to_timing_between_its_families(bench, tmp_path):
    calls = tmp_path / "calls"
    counted = (
        f"print(file=open({str(calls)!r}, 'a')); __import__('time').sleep(0.05); return torch."
    )
    task = request_for(SOFTMAX, edited(SOFTMAX_TASK, "return torch.", counted)).task
    with ThreadPoolExecutor() as pool:
        check = pool.submit(bench.task_info, task)
        while not (calls.exists() or check.done()):
            time.sleep(0.01)
        with bench.device_context.device(alone=True):
            before = calls.read_text()
            time.sleep(0.2)
            assert calls.read_text() == before
    assert check.result().families
    assert len(calls.read_text()) > len(before)


no_room = pytest.mark.parametrize(
    "words",
    [
        "CUDA out of memory. Tried to allocate 2.00 GiB",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ],
    ids=["torch", "cuBLAS", "cuDNN"],
)


@no_room
def test_a_candidate_that_fills_a_gpu_by_itself_is_told_that_it_is_memory(bench, words):
    full = softmax_that(f"raise RuntimeError({words!r})")
    record = bench.verify(full, SOFTMAX_TASK)
    assert (outcome(record), record.l2.failure.code) == ("rejected L2 memory", "out_of_memory")


@no_room
@pytest.mark.parametrize("when", ["True", "x.min() < 0"], ids=["own inputs", "another family"])
def test_a_full_gpu_costs_a_task_neither_its_validity_nor_a_family(bench, words, when):
    failing = f"if {when}: raise RuntimeError({words!r})\n        return torch."
    with pytest.raises(Crowded):
        bench.task_info(request_for(SOFTMAX, edited(SOFTMAX_TASK, "return torch.", failing)).task)


@pytest.mark.gpu
def test_a_judge_keeps_little_of_the_gpu_between_candidates_and_none_at_rest(gpu_bench):
    for rows in (2**16, 8):
        task = edited(SOFTMAX_TASK, "rand(8,", f"rand({rows},")
        assert outcome(gpu_bench.verify(SOFTMAX, task)) == "passed"
        assert torch.cuda.memory_reserved() <= MAX_IDLE_GPU_BYTES
    kept = torch.cuda.memory_reserved()
    gpu_bench.judge.rest()
    assert torch.cuda.memory_reserved() < kept
