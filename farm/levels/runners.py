"""Starting a runner for one of a job's programs."""

from collections.abc import Iterator
from contextlib import contextmanager

from farm.dsl import Mode
from farm.errors import Halt
from farm.job import Job, Role
from farm.results import LevelResult
from farm.sandbox import inductor
from farm.sandbox.cell import Cell
from farm.sandbox.channel import Done
from farm.sandbox.confined import FARM_WORK_S, Budget, Confined
from farm.sandbox.messages import ImportLibraries, Start
from farm.source import imported_modules


def cell_for(job: Job, role: Role, *, gpu: bool, command: list[str] | None = None) -> Cell:
    workspace = job.workspace(role)
    shared = [job.site.baseline_cache] if role == "baseline" else []
    caches = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
    return Cell(
        scratch=workspace.scratch,
        limits=job.limits,
        readable=[workspace.source],
        writable=shared,
        gpu=job.site.hardware.index if gpu else "",
        environment={name: str(path) for path in shared for name in caches},
        command=command,
    )


@contextmanager
def runner_for(
    job: Job, role: Role, mode: Mode, arena: int | None = None, arena_bytes: int = 0
) -> Iterator[Confined]:
    """Ready for the program's own import."""
    with Confined(job.site, cell_for(job, role, gpu=mode == "cuda"), arena) as runner:
        folder, gpu_bytes = job.workspace(role).source, job.limits.gpu_memory_gib * 2**30
        start = Start(mode, job.dsl_of(role), job.arch, folder, arena_bytes, gpu_bytes)
        runner.ask_trusted(start, Done)
        source = job.source(role)
        texts = source.python.values()
        names = [name for text in texts for name in imported_modules(text)]
        if any("compile" in text for text in texts):
            names.append(inductor.COMPILER)
        runner.ask(ImportLibraries(names), Done, Budget(FARM_WORK_S))
        yield runner


@contextmanager
def reporting_to(result: LevelResult, job: Job, budget: Budget) -> Iterator[None]:
    """A level's result keeps what was measured before a failure."""
    try:
        yield
    except Halt as halt:
        job.site.refuse_if_full()
        result.failure = halt.failure
    finally:
        result.seconds = budget.spent
