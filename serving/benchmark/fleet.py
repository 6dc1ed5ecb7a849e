"""The engines of one comparison: what each runs, and starting and ending them together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import ray
from ray import serve

from farm.judge.job import Job, Role
from farm.runner import overlay
from farm.sandbox.channel import R
from farm.sandbox.spec import SandboxSpec
from farm.schema.config import ServingSetup
from farm.schema.errors import ChampionFailed, Failure, Halt
from farm.schema.results import BackEnds
from farm.sources.source import UNPACKED
from farm.verification.attempts import EngineFailed
from serving import APPLICATION_PREFIX, kernel_cache
from serving.benchmark import cells
from serving.benchmark.deployment import engine_application
from serving.benchmark.engine_groups import EngineGroup, Side
from serving.engine.messages import Started, StartEngine
from serving.package import write_plugin

_BLAME = ("baseline", "control", "champion", "candidate")  # Each only if those before it started.


@dataclass(frozen=True)
class Engine:
    side: Side
    number: int
    handle: Any
    scratch: Path
    back_ends: BackEnds = field(default_factory=dict)  # Once it has started.

    def send(self, request: object, schema: type[R], seconds: float) -> Any:
        return self.handle.ask.remote(request, schema, seconds)

    def receive(self, response: Any) -> Any:
        result = response.result()
        if not isinstance(result, Failure):
            return result
        if result.verdict == "incomplete":
            raise Halt(result)
        if self.side != "candidate" or result.code == "out_of_memory":
            failed = ChampionFailed if self.side == "champion" else RuntimeError
            raise failed(f"the {self.side}'s engine failed: {result.feedback}")
        raise EngineFailed(result.feedback)

    def ask(self, request: object, schema: type[R], seconds: float) -> tuple[R, float]:
        return self.receive(self.send(request, schema, seconds))


def met_the_region(scratch: Path) -> bool:
    """Only the control tells."""
    return (scratch / cells.CALLED).exists()


def engine_gib(setup: ServingSetup, weights: list[Path]) -> float:
    """On each device. The CPU's worker keeps a float32 copy of the weights as well."""
    copies = 3 if setup.device == "cpu" else 1
    return (setup.engine_gib * setup.ranks + cells.gib_of(weights) * copies) / setup.devices


@contextmanager
def running(
    job: Job, setup: ServingSetup, weights: list[Path], members: EngineGroup, seconds: float
) -> Iterator[list[Engine]]:
    node_id = ray.get_runtime_context().get_node_id()
    specs = [cell_of(job, setup, weights, side, number) for side, number in members]
    targets = [
        serve.RunTarget(
            engine_application(job.device_context, spec, node_id),
            f"{APPLICATION_PREFIX}{job.id}-{side}-{n}",
            None,
        )
        for (side, n), spec in zip(members, specs, strict=True)
    ]
    serve.start(proxy_location="Disabled")
    try:
        handles = serve.run_many(targets)
        engines = [
            Engine(*member, handle, spec.scratch)
            for member, handle, spec in zip(members, handles, specs, strict=True)
        ]
        starts = [
            (engine, engine.send(start_of(job, setup, engine.side, spec), Started, seconds))
            for engine, spec in zip(engines, specs, strict=True)
        ]
        for engine, response in sorted(starts, key=lambda start: _BLAME.index(start[0].side)):
            engine.back_ends.update(engine.receive(response)[0].back_ends)
        yield engines
    finally:
        for target in targets:
            serve.delete(target.name, _blocking=False)
        for target in targets:
            serve.delete(target.name)


def cell_of(
    job: Job, setup: ServingSetup, weights: list[Path], side: Side, number: int
) -> SandboxSpec:
    folder = job.device_context.folder(job.id) / f"engine-{side}-{number}"
    devices = [device_context.hardware for device_context in job.device_contexts]
    spec = kernel_cache.lent(cells.cell(folder, setup, weights, devices, job.limits), devices[0])
    role: Role = "baseline" if side == "control" else side
    files, workspace, task_info = spec.readable[0], job.workspace(role), job.task_info
    if side == "control":
        write_plugin(
            files, cells.control_kernel(task_info.reference, task_info.uncopied), task_info
        )
    elif (source := job.source(role)).wheel:
        (files / "vllm").symlink_to(workspace.source / UNPACKED / "vllm")
    elif source.overlay:
        overlay.write(files, source.overlay)
    elif side != "baseline":
        write_plugin(files, source, task_info)
    # Each engine compiles for itself, as that is part of how engines differ, but C++ is built once.
    built = {"TORCH_EXTENSIONS_DIR": str(workspace.scratch / "extensions")}
    return replace(
        spec,
        readable=[*spec.readable, workspace.source],
        writable=[workspace.scratch],
        environment=spec.environment | built,
    )


def start_of(job: Job, setup: ServingSetup, side: Side, spec: SandboxSpec) -> StartEngine:
    return cells.start(setup, spec, job.device_context.hardware, control=side == "control")
