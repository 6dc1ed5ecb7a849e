"""The engines of one comparison: what each runs, and starting and ending them together."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import ray
from ray import serve

from farm.judge.job import Job, Role
from farm.judge.runners import spec_for
from farm.runner import overlay
from farm.sandbox.channel import R
from farm.sandbox.spec import SandboxSpec
from farm.schema.config import ServingSetup
from farm.schema.errors import Failure
from farm.schema.results import BackEnds
from farm.sources.source import UNPACKED, Source
from farm.verification.attempts import EngineFailed
from serving import APPLICATION_PREFIX
from serving.benchmark.deployment import engine_application
from serving.benchmark.engine_groups import EngineGroup, Side
from serving.engine.messages import Started, StartEngine
from serving.package import write_model, write_plugin

_CALLED = "region-was-called"
_IN_FLOAT64 = """
def run(*arguments):
    open({called!r}, "w").close()
    widens = lambda n, a: torch.is_tensor(a) and a.is_floating_point() and n not in {uncopied}
    exact = reference(*(a.double() if widens(n, a) else a for n, a in enumerate(arguments)))
    wanted = reference(*arguments)  # Second, as it may work in place.
    for like, value in [(wanted, exact)] if torch.is_tensor(exact) else zip(wanted, exact):
        like.copy_(value)
    return wanted
"""
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_RPC_BASE_PATH": "/dev/shm",  # A socket's path must be short.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",  # It would be built at start-up, and the load is greedy.
    # Merely imported, this library compiles C++ in the background, and through the measurements.
    "HUMMING_DISABLE_PARALLEL_BUILD": "1",
    "VLLM_LOGGING_LEVEL": "WARNING",
}
# With an empty list of GPUs, vLLM expects one to appear and goes on launching Triton kernels.
_CPU_ENVIRONMENT = {
    "TORCH_COMPILE_DISABLE": "1",
    "CUDA_VISIBLE_DEVICES": "-1",
    "MALLOC_ARENA_MAX": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # Or each rank would need a NUMA node of its own.
}
# vLLM tries its largest step as it starts, which in float64 could take more than `engine_gib`.
_SMALL_STEPS = {"max_num_seqs": 8, "max_num_batched_tokens": 512, "enable_chunked_prefill": True}
_HOST_MEMORY_GIB = 16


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
        if self.side != "candidate" or result.code == "out_of_memory":
            raise RuntimeError(f"the {self.side}'s engine failed: {result.feedback}")
        raise EngineFailed(result.feedback)

    def ask(self, request: object, schema: type[R], seconds: float) -> tuple[R, float]:
        return self.receive(self.send(request, schema, seconds))


def met_the_region(scratch: Path) -> bool:
    """Only the control tells."""
    return (scratch / _CALLED).exists()


def engine_gib(setup: ServingSetup, weights: list[Path]) -> float:
    """On each device. The CPU's worker keeps a float32 copy of the weights as well."""
    copies = 3 if setup.device == "cpu" else 1
    return (setup.engine_gib * setup.ranks + _gib(weights) * copies) / setup.devices


def _gib(files: list[Path]) -> float:
    return sum(path.stat().st_size for path in files) / 2**30


@contextmanager
def running(
    job: Job, setup: ServingSetup, weights: list[Path], members: EngineGroup, seconds: float
) -> Iterator[list[Engine]]:
    node_id = ray.get_runtime_context().get_node_id()
    cells = [cell_of(job, setup, weights, side, number) for side, number in members]
    targets = [
        serve.RunTarget(
            engine_application(job.device_context, spec, node_id),
            f"{APPLICATION_PREFIX}{job.id}-{side}-{n}",
            None,
        )
        for (side, n), spec in zip(members, cells, strict=True)
    ]
    serve.start(proxy_location="Disabled")
    try:
        handles = serve.run_many(targets)
        engines = [
            Engine(*member, handle, spec.scratch)
            for member, handle, spec in zip(members, handles, cells, strict=True)
        ]
        starts = [
            (engine, engine.send(start_of(job, setup, engine.side, spec), Started, seconds))
            for engine, spec in zip(engines, cells, strict=True)
        ]
        # The candidate's last: it is to blame only if the others could start.
        for engine, response in sorted(starts, key=lambda start: start[0].side == "candidate"):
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
    files, scratch = folder / "files", folder / "scratch"
    write_model(files, setup, weights)
    scratch.mkdir()
    role: Role = "baseline" if side == "control" else side
    if side == "control":
        exact = _IN_FLOAT64.format(called=_CALLED, uncopied=sorted(job.task_info.uncopied))
        write_plugin(files, Source(text=job.task_info.reference.text + exact), job.task_info)
    elif (source := job.source(role)).wheel:
        (files / "vllm").symlink_to(job.workspace(role).source / UNPACKED / "vllm")
    elif source.overlay:
        overlay.write(files, source.overlay)
    elif side != "baseline":
        write_plugin(files, source, job.task_info)
    spec = spec_for(
        job, role, gpu=True, command=[sys.executable, "-P", "-m", "serving.engine.front_end"]
    )
    # Each engine compiles for itself, as that is part of how engines differ, but C++ is built once.
    environment = ENVIRONMENT | (_CPU_ENVIRONMENT if setup.device == "cpu" else {})
    environment["TORCH_EXTENSIONS_DIR"] = str(spec.scratch / "extensions")
    environment["PYTHONPATH"] = ":".join(filter(None, [str(files), os.environ.get("PYTHONPATH")]))
    memory_gib = spec.limits.memory_gib + _HOST_MEMORY_GIB * setup.ranks + _gib(weights)
    return replace(
        spec,
        gpu=",".join(device_context.hardware.index for device_context in job.device_contexts),
        scratch=scratch,
        readable=[files, *spec.readable, *(path.resolve() for path in weights)],
        writable=[spec.scratch],
        environment=environment,
        limits=spec.limits.model_copy(update={"memory_gib": memory_gib}),
    )


def start_of(job: Job, setup: ServingSetup, side: Side, spec: SandboxSpec) -> StartEngine:
    arguments = {
        "model": str(spec.readable[0]),
        "dtype": "bfloat16",
        "load_format": "safetensors" if setup.weights else "dummy",
        "worker_extension_cls": "serving.engine.worker.Tracer",
        "skip_tokenizer_init": True,
        "enable_prefix_caching": False,
        "gpu_memory_utilization": setup.engine_gib
        * 2**30
        / job.device_context.hardware.memory_bytes
        / 2,
        "enforce_eager": setup.device == "cpu" or side == "control",
    }
    return StartEngine(arguments | setup.engine | (_SMALL_STEPS if side == "control" else {}))
