"""A set-up's baseline engines on this machine, as L4 starts and times them, without Ray Serve."""

import os
import random
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace

import psutil
from places import job_for

from farm.host import hardware
from farm.judge.job import Job
from farm.sandbox.channel import Done
from farm.sandbox.confined import Confined
from farm.sandbox.device_context import DeviceContextOwner
from farm.sandbox.spec import SandboxSpec
from farm.schema import pretrained
from farm.schema.config import ServingSetup
from farm.schema.results import ServingRun
from serving.benchmark import fleet
from serving.benchmark.load import load_of, run_of
from serving.engine.messages import Generated

Measure = Callable[[int], ServingRun]  # Given the concurrency.
Starter = Callable[[Job, ServingSetup, SandboxSpec, int], AbstractContextManager[Measure]]


@contextmanager
def farms_engine(
    job: Job, setup: ServingSetup, spec: SandboxSpec, number: int, cores: list[int] | None = None
) -> Iterator[Measure]:
    def measure(concurrency: int) -> ServingRun:
        load = load_of(setup, concurrency, random.Random())
        reply = engine.ask(load, Generated, job.budget("L4"))
        return run_of("the farm", number, load, reply, engine.round_trip_s)

    with Confined(job.device_context, spec) as engine:
        engine.ask(fleet.start_of(job, setup, "baseline", spec), Done, job.budget("L4"))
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
        job = replace(job_for("rms_norm", owner.device_context, None), setup=setup)
        members = [
            start(job, setup, fleet.cell_of(job, setup, weights, "baseline", number), number)
            for number, start in enumerate(starters)
        ]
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
