import json
import re
import sys
from dataclasses import replace

import pytest
from shapes import shapes_only

from farm.judge.job import Job
from farm.sandbox.confined import Budget, Confined
from farm.schema.config_files import load_options
from farm.sources.source import Source
from farm.tasks import TaskSource
from serving.benchmark import fleet, gate
from serving.benchmark.load import parity_prompts_of
from serving.engine.messages import Scored, Started

COUNTER = """
import asyncio, gc, json, sys
from serving.engine.front_end import FrontEnd, StartEngine

async def main():
    engine = FrontEnd()
    await engine.handle(StartEngine(json.loads(sys.argv[1])))
    count = len(gc.get_objects())
    engine.llm.shutdown()
    print(f"{count} objects to walk")

asyncio.run(main())
"""


def baseline(bench, name):
    options, task = load_options("full"), TaskSource("fused_add_rms_norm")
    setup = options.setup_for(task.region, "cpu")
    job = Job(
        name, Source(text=""), "torch", task, shapes_only(task), options, bench.device_context
    )
    spec = fleet.cell_of(job, setup, [], "baseline", 0)
    return setup, spec, fleet.start_of(job, setup, "baseline", spec)


@pytest.mark.slow
def test_scores_are_the_same_alone_and_in_a_crowd(bench):
    setup, spec, start = baseline(bench, "crowd")
    with Confined(bench.device_context, spec) as engine:
        engine.ask(start, Started, Budget(300))
        scores = engine.ask(
            parity_prompts_of(setup, "baseline", 0), Scored, Budget(300)
        ).log_probabilities
    half = len(scores) // 2
    assert gate.distance(scores[:half], scores[half:]) < 0.01


def test_what_an_engines_start_leaves_is_not_walked_by_collections_during_its_runs(bench):
    _, spec, start = baseline(bench, "heap")
    command = [sys.executable, "-c", COUNTER, json.dumps(start.arguments)]
    with Confined(bench.device_context, replace(spec, command=command)) as engine:
        engine.wait(Budget(300))
        counts = re.findall(r"(\d+) objects to walk", engine.output())
        assert counts and int(counts[0]) < 1000, engine.output()
