"""Whether L2 passes kernels that are known to be right, run after run.

    python scripts/production.py [--runs 20] [--only vllm|compile] [REGION...] > results.jsonl

They are vLLM's own op for each region, and torch.compile of its reference. It needs a GPU.
Each run has a new secret seed, and so new sizes and values. The runs share a runner, as importing
vLLM takes longer than they do. One that finds the GPU's memory full is made again, as on a farm.
"""

import argparse
import json
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TypeVar

from farm import Submission
from farm.checks.compile import compile_candidate
from farm.checks.correctness.check import check_correctness
from farm.checks.judge import Judge
from farm.checks.parse import parse
from farm.host import hardware
from farm.judge.job import Job, Role, new_seed
from farm.judge.runner_client import RunnerClient
from farm.judge.session import Session
from farm.regions import REGIONS
from farm.sandbox.confined import Budget
from farm.sandbox.device_context import DeviceContext, DeviceContextOwner
from farm.schema.config_files import load_options
from farm.schema.errors import Crowded, Failure, Halt, Lost, is_out_of_memory
from farm.schema.results import CorrectnessResult
from farm.selftest.vllm_ops import vllm_op
from farm.submit.submission import prepare
from farm.tasks import TaskSource
from farm.tasks.execution import trim_gpu_cache
from farm.tasks.reference import load_task

T = TypeVar("T")
CROWDED_TRIES = 5
SLOW = ("fused_moe", "fused_moe_fp8_block")  # They go first, and two processes share `compile`.


class Rerun(Session):
    """Takes over the runner of the session before it."""

    def __init__(self, job: Job, earlier: Session) -> None:
        super().__init__(job, seed=job.l2_seed)
        self.candidate, self._loader = earlier.candidate, earlier._loader
        self._resources = earlier._resources

    def start_runner(self, role: Role, budget: Budget) -> RunnerClient:
        if self.candidate.runner._supervisor.fileno() < 0:  # L2 has ended it.
            return super().start_runner(role, budget)
        return self.candidate


def kernels(region: str) -> dict[str, str]:
    task = load_task(TaskSource(region))
    reference = task.as_candidate().text
    return {
        "vllm": vllm_op(region),
        "compile": f"{reference}run = torch.compile(run)\n",
    }


def correctness(judge: Judge, job: Job) -> CorrectnessResult:
    job = replace(job, secret=new_seed())
    if judge._session:
        judge._session = Rerun(job, judge._session)
        result = check_correctness(judge._session)
    else:
        result = judge.correctness(job)
    if result.failure and result.failure.code == "out_of_memory":
        raise Crowded(result.failure.feedback)
    trim_gpu_cache()
    return result


def with_room(judge: Judge, work: Callable[[], T], tries: int = CROWDED_TRIES) -> T:
    try:
        return work()
    except (Crowded, RuntimeError) as error:
        if tries == 1 or not is_out_of_memory(str(error)):
            raise
        print("the GPU was full", file=sys.stderr)
    judge.release()
    judge.rest()
    time.sleep(5)
    return with_room(judge, work, tries - 1)


def runs_of(device_context: DeviceContext, region: str, source: str) -> Iterator[CorrectnessResult]:
    """Raises Halt at the first failure."""
    request = prepare(Submission(candidate=source, task=region), "production")
    assert request.candidate and request.task and request.dsl
    options, judge = load_options("rl", until="L2", allow_library=True), Judge(device_context)
    setup = options.setup_for(region, device_context.hardware.device)
    limit_s = options.profile.budgets_s["L2"]
    note = device_context.private / request.id
    task_info = with_room(
        judge, partial(judge.check_task, request.task, setup, limit_s, set(), note)
    )
    if isinstance(task_info, Failure):
        raise Halt(task_info)
    job = Job(
        request.id, request.candidate, request.dsl, request.task, task_info, options,
        device_context, setup, text_fault=request.text_fault,
    )  # fmt: skip
    failure = parse(job).failure or compile_candidate(job).failure
    try:
        while not failure:
            result = with_room(judge, partial(correctness, judge, job))
            yield result
            failure = result.failure
    finally:
        judge.release()
    raise Halt(failure)


def passes(device_context: DeviceContext, region: str, name: str, source: str, runs: int) -> bool:
    passed, ending = list[CorrectnessResult](), ""
    try:
        for result in runs_of(device_context, region, source):
            row = {"region": region, "name": name, **result.model_dump(mode="json")}
            print(f"{json.dumps(row)}\n", end="", flush=True)  # In one write, among others' rows.
            passed += [] if result.failure else [result]
            if len(passed) == runs:
                break
    except Halt as halt:
        ending = f", and then {halt.failure.verdict}: {halt.failure.feedback}"
    except (Crowded, RuntimeError, Lost) as error:
        ending = f", and then the farm failed: {error}"
    fewest = min((result.inputs for result in passed), default=0)
    worst = max((result.max_deviation or 0 for result in passed), default=0)
    figures = f"on {fewest} inputs or more, with deviations up to {worst:.2g}"
    print(f"{region}, {name}: {len(passed)} runs pass {figures}{ending}", file=sys.stderr)
    return len(passed) == runs


def shares(region: str, name: str, runs: int) -> list[int]:
    apart = runs // 2 if region in SLOW and name == "compile" else 0
    return [share for share in (runs - apart, apart) if share]


def main(regions: list[str], runs: int, at_once: int, only: str | None) -> int:
    judges = ProcessPoolExecutor(
        at_once, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    )
    with closing(DeviceContextOwner(hardware.gpu("0"), [])) as owner, judges:
        trials = [
            judges.submit(passes, owner.device_context, region, name, source, share)
            for region in sorted(regions, key=lambda region: region not in SLOW)
            for name, source in kernels(region).items()
            if only in (None, name)
            for share in shares(region, name, runs)
        ]
    return not all(trial.result() for trial in trials)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("regions", nargs="*", default=REGIONS)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--only", choices=["vllm", "compile"])
    parser.add_argument("--at-once", type=int, default=6, help="A kernel takes 4 to 20 GB.")
    sys.exit(main(**vars(parser.parse_args())))
