"""Filling the kernel cache, by serving each set-up's loads once with vLLM alone."""

import random
import tempfile
from pathlib import Path

import psutil

from farm.host.hardware import Hardware
from farm.sandbox.confined import Confined
from farm.sandbox.device_context import DeviceContext
from farm.schema import pretrained
from farm.schema.config import Limits, ServingSetup
from farm.schema.results import BackEnds
from serving import kernel_cache
from serving.benchmark import cells
from serving.benchmark.load import load_of, parity_prompts_of
from serving.engine.messages import Generated, Scored, Started

BUILD_S = 3600


def build_kernels(
    setup: ServingSetup, device_context: DeviceContext, devices: list[Hardware], limits: Limits
) -> BackEnds:
    """Raises Halt if the engine fails."""
    weights = pretrained.weight_files(setup.weights) if setup.weights else []
    folder = Path(tempfile.mkdtemp(dir=device_context.root))
    # Its builds run a compiler on every core.
    limits = limits.model_copy(
        update={"memory_gib": psutil.virtual_memory().total / 2**30, "processes": 1024}
    )
    spec = kernel_cache.filling(cells.cell(folder, setup, weights, devices, limits), devices[0])
    with Confined(device_context, spec) as engine:
        start = cells.start(setup, spec, devices[0], control=False)
        started = cells.ask(engine, start, Started, BUILD_S)
        cells.ask(engine, parity_prompts_of(setup, "baseline", 0), Scored, BUILD_S)
        for concurrency in setup.runs:
            cells.ask(engine, load_of(setup, concurrency, random.Random(0)), Generated, BUILD_S)
    return started.back_ends
