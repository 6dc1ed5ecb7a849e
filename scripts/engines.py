"""A set-up's baseline engines on this machine, as L4 starts and times them, without Ray Serve."""

import os
import random
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager

import psutil

from farm.host import hardware
from farm.sandbox.confined import Budget, Confined
from farm.sandbox.device_context import DeviceContext, DeviceContextOwner
from farm.sandbox.spec import SandboxSpec
from farm.schema import pretrained
from farm.schema.config import ServingSetup
from farm.schema.config_files import load_options
from farm.schema.results import ServingRun
from serving import kernel_cache
from serving.benchmark import cells
from serving.benchmark.load import load_of, run_of
from serving.engine.messages import Generated, Started

PROFILE = load_options("full").profile
LIMIT_S = PROFILE.budgets_s["L4"]
Measure = Callable[[int], ServingRun]  # Given the concurrency.
Starter = Callable[[DeviceContext, ServingSetup, SandboxSpec, int], AbstractContextManager[Measure]]


@contextmanager
def farms_engine(
    context: DeviceContext,
    setup: ServingSetup,
    spec: SandboxSpec,
    number: int,
    cores: list[int] | None = None,
) -> Iterator[Measure]:
    def measure(concurrency: int) -> ServingRun:
        load = load_of(setup, concurrency, random.Random())
        reply = engine.ask(load, Generated, Budget(LIMIT_S))
        return run_of("the farm", number, load, reply, engine.round_trip_s)

    with Confined(context, kernel_cache.lent(spec, context.hardware)) as engine:
        start = cells.start(setup, spec, context.hardware, control=False)
        cells.ask(engine, start, Started, LIMIT_S)
        if cores:
            for process in map(psutil.Process, engine.processes()):
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, cores)
        yield measure


@contextmanager
def running(setup: ServingSetup, starters: list[Starter]) -> Iterator[list[Measure]]:
    """All at once, so that no drift between waves is taken for a difference between engines."""
    weights = pretrained.weight_files(setup.weights) if setup.weights else []
    device = hardware.gpu("0") if setup.device == "cuda" else hardware.this_cpu()
    if setup.devices > 1:
        sys.exit(f"{setup.name} needs {setup.devices} GPUs, and this script takes one")
    with closing(DeviceContextOwner(device, [])) as owner, ExitStack() as held:
        context, members = owner.device_context, []
        for number, start in enumerate(starters):
            folder = context.folder(f"engine-{number}")
            spec = cells.cell(folder, setup, weights, [device], PROFILE.limits)
            members.append(start(context, setup, spec, number))
        with ThreadPoolExecutor(len(members)) as pool:
            engines = list(pool.map(held.enter_context, members))
        yield engines


def in_turns(engines: list[Measure], concurrency: int, count: int) -> list[ServingRun]:
    """After a warm-up. Each is printed at once, so that a later failure loses none."""
    runs = []
    for turn in range(count + 1):
        for measure in random.sample(engines, len(engines)):
            run = measure(concurrency)
            if turn:
                runs.append(run)
                print(run.model_dump_json(), flush=True)
    return runs
