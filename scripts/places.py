"""Whether each region's starter runs inside vLLM, and leaves the model's outputs alone.

    python scripts/places.py [--at-once 4] [--layers N] [-- REGION...]

It needs a GPU. These are L4's engines, parity and proof, without its timing or Ray Serve.
"""

import argparse
import random
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

from shapes import shapes_only

from farm import Submission
from farm.checks.compile import compile_candidate
from farm.host import hardware
from farm.judge.job import Job
from farm.regions import REGIONS
from farm.sandbox.confined import Confined
from farm.sandbox.device_context import DeviceContext, DeviceContextOwner
from farm.schema.config import ServingSetup
from farm.schema.config_files import load_options
from farm.schema.errors import Halt
from farm.submit.submission import prepare
from farm.tasks.region_folder import RegionFolder
from serving.benchmark import fleet, gate
from serving.benchmark.engine_groups import Side
from serving.benchmark.load import load_of, parity_prompts_of
from serving.engine.messages import Scored, Started, Trace, Traced

REQUESTS = 50  # So that a CUDA graph's batch is padded.
Outcome = tuple[list[float | None], int]


def job_for(region: str, device_context: DeviceContext, layers: int | None) -> Job:
    request = prepare(Submission(candidate=RegionFolder(region).starter), "places")
    options = load_options("full")
    setup = options.setup_for(region, device_context.hardware.device)
    assert request.candidate and request.task and request.dsl and setup
    values = setup.model_dump()
    if layers:
        values["model"]["num_hidden_layers"] = layers
    return Job(
        request.id, request.candidate, request.dsl, request.task, shapes_only(request.task),
        options, device_context, ServingSetup.model_validate(values),
    )  # fmt: skip


def serve(job: Job, side: Side) -> Outcome:
    """Its log-probabilities, and how often it met the region."""
    setup = job.setup
    assert setup
    own = {kernel.name for kernel in compile_candidate(job).kernels} if side == "candidate" else ()
    spec, budget = fleet.cell_of(job, setup, [], side, 0), job.budget("L4")
    parity_prompts, load = (
        parity_prompts_of(setup, side, 0),
        load_of(setup, REQUESTS, random.Random(0)),
    )
    with Confined(job.device_context, spec) as engine:
        try:
            engine.ask(fleet.start_of(job, setup, side, spec), Started, budget)
            scores = engine.ask(parity_prompts, Scored, budget).log_probabilities
            traced = engine.ask(Trace(load), Traced, budget).kernels if own else {}
        except Halt:
            print(f"{job.task.name}, {side}:\n{engine.output()}", file=sys.stderr)
            raise
    print(f"{job.task.name}, {side}: {budget.spent:.0f} s", file=sys.stderr)
    calls = sum(traced[name][0] for name in own if name in traced)
    return scores, calls if own else fleet.met_the_region(spec.scratch)


def holds(job: Job, engines: dict[Side, Future[Outcome]]) -> bool:
    assert job.setup
    if failed := [side for side, engine in engines.items() if engine.exception()]:
        print(f"{job.task.name}: the {failed[0]} failed: {engines[failed[0]].exception()!r}")
        return False
    (own, calls), (control, met) = engines["candidate"].result(), engines["control"].result()
    baseline = engines["baseline"].result()[0]
    steps = gate.least_steps(job.setup, REQUESTS, decodes=job.task_info.decodes)
    distance, limit = (
        gate.distance(own, baseline),
        gate.parity_limit(gate.distance(control, baseline)),
    )
    print(
        f"{job.task.name} in {job.setup.name}: {calls} launches, parity "
        f"{distance:.2g} with a limit of {limit:.2g}{'' if met else ', and the control missed it'}"
    )
    return bool(met) and calls >= steps and distance <= limit


def main(regions: list[str], at_once: int, layers: int | None) -> int:
    with (
        closing(DeviceContextOwner(hardware.gpu("0"), [])) as owner,
        ThreadPoolExecutor(at_once) as pool,
    ):
        jobs = [job_for(region, owner.device_context, layers) for region in regions]
        baselines: dict[str, Future[Outcome]] = {}
        trials: list[dict[Side, Future[Outcome]]] = []
        for job in jobs:
            assert job.setup
            job.workspace("baseline")  # Here, as the control's thread shares it.
            if (name := job.setup.name) not in baselines:
                baselines[name] = pool.submit(serve, job, "baseline")
            trials.append(
                {side: pool.submit(serve, job, side) for side in ("candidate", "control")}
            )
            trials[-1]["baseline"] = baselines[name]
        return sum(not holds(job, engines) for job, engines in zip(jobs, trials, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("regions", nargs="*", default=REGIONS)
    parser.add_argument("--at-once", type=int, default=4, help="Engines, of about 10 GB each.")
    parser.add_argument("--layers", type=int, help="In place of each set-up's own number.")
    sys.exit(main(**vars(parser.parse_args())))
