"""The trusted process: it holds references and secret seeds, and never imports a candidate."""

import faulthandler
import gc
import os
import sys
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import torch

from farm.checks import promotion
from farm.checks.base import Where
from farm.checks.benchmark.check import benchmark
from farm.checks.benchmark.confirmation import confirm
from farm.checks.correctness.check import check_correctness
from farm.checks.registry import CHECKS
from farm.checks.task_check import check_task
from farm.judge.job import Job
from farm.judge.session import Session
from farm.judge.standing_runner import StandingRunner
from farm.sandbox.device_context import DeviceContext
from farm.schema.config import ServingSetup
from farm.schema.errors import Crowded, Failure, Halt, is_out_of_memory, shorten
from farm.schema.results import (
    BenchmarkResult,
    CorrectnessResult,
    LevelResult,
)
from farm.tasks import TaskSource
from farm.tasks.execution import LARGE_GPU_BYTES, restore_torchs_defaults, trim_gpu_cache
from farm.tasks.info import TaskInfo


class Judge:
    def __init__(self, device_context: DeviceContext) -> None:
        self._device_context = device_context
        self._session: Session | None = None
        self._standing = StandingRunner()
        torch.set_num_threads(1)
        import_module("torch._dynamo")  # Or it would load, for seconds, on the first task's time.

    def check_task(
        self,
        task: TaskSource,
        setup: ServingSetup | None,
        limit_s: float,
        fatal: set[str],
        note: Path,
    ) -> TaskInfo | Failure:
        """A family can hang the reference or kill the CUDA context, and then the judge ends.

        `note` tells its successor which one it was, to be left out among the `fatal`.
        """

        turn = ExitStack()  # On the device, for one family, so that no timing waits for them all.

        def trying(family: str) -> bool:
            if self._device_context.hardware.device == "cuda":
                torch.cuda.synchronize()
            faulthandler.cancel_dump_traceback_later()
            turn.close()
            turn.enter_context(self._device_context.device(alone=False, long=True))
            note.write_text(family)
            faulthandler.dump_traceback_later(limit_s, exit=True, file=sys.__stderr__ or 2)
            return family not in fatal

        try:
            with turn:
                return check_task(task, self._device_context.hardware.device, setup, trying)
        except Halt as halt:
            return halt.failure
        except (Exception, SystemExit) as error:  # noqa: BLE001
            if is_out_of_memory(str(error)):
                raise Crowded(str(error)) from None
            if isinstance(error, torch.AcceleratorError):
                os._exit(1)
            reason = f"the reference cannot run: {type(error).__name__}: {error}"
            return Failure("invalid_task", shorten(reason))
        finally:
            faulthandler.cancel_dump_traceback_later()

    def run(self, name: str, job: Job) -> LevelResult:
        check = CHECKS[name]
        return check.run(self, job) if check.where is Where.SESSION else check.run(job)

    def correctness(self, job: Job) -> CorrectnessResult:
        self._session = Session(job, self._standing, job.l2_seed)
        return check_correctness(self._session)

    def benchmark(self, job: Job) -> BenchmarkResult:
        if self._session is None:
            raise RuntimeError("L3 was asked of a judge that has not run L2")
        trim_gpu_cache(LARGE_GPU_BYTES)  # The rivals need the room that L2's float64 took.
        try:
            result = benchmark(self._session)
        except BaseException:
            self.rest()  # The baseline may be in the middle of a request.
            raise
        if promotion.needs_confirmation(job, result):
            self._session.close()
            if isinstance(second := confirm(job), Failure):
                result.failure = second
            else:
                result.confirmation = second
        return result

    def release(self) -> None:
        """End the runners, and forget whatever the task did to this process."""
        if self._session:
            self._session.close()
        self._session = None
        gc.collect()
        gc.freeze()  # Or each collection would walk all of torch's modules again.
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()  # Raises if the context is broken, and the judge is replaced.
        trim_gpu_cache()
        restore_torchs_defaults()

    def rest(self) -> None:
        """Free the memory that is kept between candidates, the standing runner's included."""
        self._standing.close()
        trim_gpu_cache(0)
