"""The baseline's runner, kept from one candidate to the next.

A GPU makes about four contexts a second, and vLLM takes seconds to import. A baseline is the
task's code, which is trusted as far as the judge that also runs one task after another.
"""

import math
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from farm.judge import call_batch
from farm.judge.job import Job
from farm.judge.runners import import_libraries, spec_in, started
from farm.languages import TORCH
from farm.runner.arena import Arena
from farm.runner.protocol import ImportLibraries, Unload
from farm.sandbox.channel import Done
from farm.sandbox.confined import FARM_WORK_S, Budget, Confined
from farm.schema.config import Limits
from farm.schema.errors import Halt, Lost
from farm.sources.source import Source
from farm.submit.request import new_id

ARENA_BYTES = call_batch.MAX_BYTES + 2**24  # With room for a batch's guards.
MAX_PROGRAMS = 64  # Torch keeps something of each.
_STEP_GIB = 4  # Of its limits, so that tasks of about one size can share it.


class StandingRunner:
    def __init__(self) -> None:
        self._resources = ExitStack()
        self._terms: tuple[str, Limits] | None = None
        self._programs = 0

    @staticmethod
    def suits(job: Job, arena_bytes: int) -> bool:
        return not job.language_of("baseline").has_kernels and arena_bytes <= ARENA_BYTES

    @contextmanager
    def lent(self, job: Job) -> Iterator[tuple[Arena, Confined]]:
        """With the job's baseline in the folder that has the job's id for a name."""
        terms = job.arch, _rounded_up(job.limits)
        fit = terms == self._terms and self._programs < MAX_PROGRAMS
        if not (fit and self._answers(ImportLibraries([]))):
            with job.device_context.contexts(changing=True):
                self.close()
            self._start(job, terms[1])
            self._terms = terms
        self._programs += 1
        folder = self._workspace.source / job.id
        try:
            job.source("baseline").write(folder)
            import_libraries(self._runner, job.source("baseline"))
            yield self._arena, self._runner
        finally:
            if self._terms and not self._answers(Unload()):
                self.close()
            shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        self._terms, self._programs = None, 0
        self._resources.close()

    def _start(self, job: Job, limits: Limits) -> None:
        name, resources = new_id(), self._resources
        resources.callback(shutil.rmtree, job.device_context.folder(name), ignore_errors=True)
        self._workspace = job.device_context.workspace(name, "baseline", Source(text=""))
        self._arena = Arena(job.device, ARENA_BYTES)
        resources.callback(self._arena.close)
        spec = spec_in(self._workspace, job, "baseline", limits, gpu=job.device == "cuda")
        self._runner = resources.enter_context(started(job, spec, job.device, [TORCH], self._arena))

    def _answers(self, request: object) -> bool:
        try:
            self._runner.ask(request, Done, Budget(FARM_WORK_S))
        except (Halt, Lost, OSError, EOFError):
            return False
        return True


def _rounded_up(limits: Limits) -> Limits:
    sizes = limits.model_dump(include={"memory_gib", "gpu_memory_gib"})
    return limits.model_copy(
        update={name: math.ceil(gib / _STEP_GIB) * _STEP_GIB for name, gib in sizes.items()}
    )
