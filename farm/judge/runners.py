"""Starting a runner for one of a job's programs."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from farm.judge.job import Job, Role
from farm.languages import Language, Mode
from farm.runner import inductor
from farm.runner.protocol import ImportLibraries, Start
from farm.sandbox.channel import Done
from farm.sandbox.confined import FARM_WORK_S, Budget, Confined
from farm.sandbox.device_context import Workspace
from farm.sandbox.spec import SandboxSpec
from farm.schema.config import Limits
from farm.schema.errors import Halt
from farm.schema.results import LevelResult
from farm.sources.source import Source

if TYPE_CHECKING:
    from farm.runner.arena import Arena


def spec_for(job: Job, role: Role, *, gpu: bool, command: list[str] | None = None) -> SandboxSpec:
    return replace(spec_in(job.workspace(role), job, role, job.limits, gpu=gpu), command=command)


def spec_in(
    workspace: Workspace, job: Job, role: Role, limits: Limits, *, gpu: bool
) -> SandboxSpec:
    shared = [job.device_context.baseline_cache] if role == "baseline" else []
    caches = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
    return SandboxSpec(
        scratch=workspace.scratch,
        limits=limits,
        readable=[workspace.source],
        writable=shared,
        gpu=job.device_context.hardware.index if gpu else "",
        environment={name: str(path) for path in shared for name in caches},
    )


@contextmanager
def runner_for(
    job: Job, role: Role, mode: Mode, arena: "Arena | None" = None
) -> Iterator[Confined]:
    """Ready for the program's own import."""
    spec = spec_for(job, role, gpu=mode == "cuda")
    with started(job, spec, mode, job.languages_of(role), arena, role != "baseline") as runner:
        import_libraries(runner, job.source(role))
        yield runner


@contextmanager
def started(
    job: Job,
    spec: SandboxSpec,
    mode: Mode,
    languages: list[Language],
    arena: "Arena | None",
    is_judged: bool = False,
) -> Iterator[Confined]:
    with Confined(job.device_context, spec, arena.descriptor if arena else None) as runner:
        sizes = arena.size if arena else 0, spec.limits.gpu_memory_gib * 2**30
        dsls = [language.name for language in languages]
        terms = job.rebuild, job.task.format == "gpu_mode"  # Whose checks compare only values.
        start = Start(mode, dsls, is_judged, job.arch, spec.readable[0], *sizes, *terms)
        with job.device_context.new_context() if mode == "cuda" else nullcontext():
            runner.ask_trusted(start, Done)
        yield runner


def import_libraries(runner: Confined, source: Source) -> None:
    names = source.libraries
    if any("compile" in text for text in source.python.values()):
        names.append(inductor.COMPILER)
    runner.ask(ImportLibraries(names), Done, Budget(FARM_WORK_S))


@contextmanager
def reporting_to(result: LevelResult, job: Job, budget: Budget) -> Iterator[None]:
    """A level's result keeps what was measured before a failure."""
    try:
        yield
    except Halt as halt:
        job.device_context.refuse_if_full()
        result.failure = halt.failure
    finally:
        result.seconds = budget.spent
