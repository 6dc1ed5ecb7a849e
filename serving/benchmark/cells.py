"""What one engine is given: its sandbox, its environment and vLLM's arguments."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from farm.host.hardware import Hardware
from farm.sandbox.channel import R
from farm.sandbox.confined import Budget, Confined
from farm.sandbox.spec import SandboxSpec
from farm.schema.config import Limits, ServingSetup
from farm.schema.errors import Halt, reported, shorten
from farm.sources.source import Source
from serving.engine.messages import StartEngine
from serving.package import write_model

CALLED = "region-was-called"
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
_ERROR_LINE = re.compile(r"\b\w*(?:Error|Exception): .*")


def control_kernel(reference: Source, uncopied: Iterable[int]) -> Source:
    """The reference in float64, which leaves a file named CALLED in the engine's scratch."""
    return Source(
        text=reference.text + _IN_FLOAT64.format(called=CALLED, uncopied=sorted(uncopied))
    )


def gib_of(files: list[Path]) -> float:
    return sum(path.stat().st_size for path in files) / 2**30


def cell(
    folder: Path, setup: ServingSetup, weights: list[Path], devices: list[Hardware], limits: Limits
) -> SandboxSpec:
    """In a new folder. Plugins go into its first readable path, which is on Python's."""
    files, scratch = folder / "files", folder / "scratch"
    write_model(files, setup, weights)
    scratch.mkdir()
    environment = ENVIRONMENT | (_CPU_ENVIRONMENT if setup.device == "cpu" else {})
    environment["PYTHONPATH"] = ":".join(filter(None, [str(files), os.environ.get("PYTHONPATH")]))
    memory_gib = limits.memory_gib + _HOST_MEMORY_GIB * setup.ranks + gib_of(weights)
    return SandboxSpec(
        scratch,
        limits.model_copy(update={"memory_gib": memory_gib}),
        readable=[files, *(path.resolve() for path in weights)],
        gpu=",".join(device.index for device in devices),
        environment=environment,
        command=[sys.executable, "-P", "-m", "serving.engine.front_end"],
    )


def start(
    setup: ServingSetup, spec: SandboxSpec, device: Hardware, *, control: bool
) -> StartEngine:
    arguments = {
        "model": str(spec.readable[0]),
        "dtype": "bfloat16",
        "load_format": "safetensors" if setup.weights else "dummy",
        "worker_extension_cls": "serving.engine.worker.Tracer",
        "skip_tokenizer_init": True,
        "language_model_only": True,
        "enable_prefix_caching": False,
        "gpu_memory_utilization": setup.engine_gib * 2**30 / device.memory_bytes / 2,
        "enforce_eager": setup.device == "cpu" or control,
    }
    return StartEngine(arguments | setup.engine | (_SMALL_STEPS if control else {}))


def ask(engine: Confined, request: object, schema: type[R], seconds: float) -> R:
    """Raises Halt with the cause, which is in the worker's traceback, far above the last words."""
    try:
        return engine.ask(request, schema, Budget(seconds))
    except Halt as halt:
        causes = dict.fromkeys(_ERROR_LINE.findall(engine.output()))
        text = "\n".join(causes) or halt.failure.feedback
        raise reported(halt.failure.error_class, shorten(text)) from None
