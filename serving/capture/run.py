"""Serves a set-up's model in one sandboxed engine, and has its worker observe the loads."""

import random
import tempfile
from pathlib import Path

from farm.host.hardware import Hardware
from farm.sandbox.confined import Confined
from farm.sandbox.device_context import DeviceContext
from farm.schema import pretrained
from farm.schema.config import Limits, ServingSetup
from farm.schema.errors import FarmError, shorten
from serving import kernel_cache
from serving.benchmark import cells
from serving.benchmark.load import load_of
from serving.capture.program import Observed, any_layer, is_named
from serving.engine.messages import Call, Generate, Generated, Returned, Started, StartEngine

LIMIT_S = 1800
# Modules run as Python only in an engine that is not compiled.
_ENGINE = {"worker_extension_cls": "serving.capture.observer.Observer", "enforce_eager": True}
_SHORT = {"prompt_tokens": 5, "output_tokens": 3}


def observe(
    setup: ServingSetup,
    patterns: list[str],
    device_context: DeviceContext,
    devices: list[Hardware],
    limits: Limits,
) -> Observed:
    """Raises Halt if the engine fails."""
    weights = pretrained.weight_files(setup.weights) if setup.weights else []
    folder, rng = Path(tempfile.mkdtemp(dir=device_context.root)), random.Random(0)
    spec = kernel_cache.lent(cells.cell(folder, setup, weights, devices, limits), devices[0])
    short, full = setup.model_copy(update=_SHORT), load_of(setup, setup.primary_concurrency, rng)
    passes: list[tuple[Call, list[Generate]]] = [
        (Call("survey_modules", (patterns,)), [load_of(short, 1, rng)]),
        (Call("trace_modules"), [load_of(short, requests, rng) for requests in (3, 7)]),
        (Call("sample_modules"), [full]),
        (Call("time_modules"), [full]),
    ]
    with Confined(device_context, spec) as engine:
        arguments = cells.start(setup, spec, devices[0], control=False).arguments
        cells.ask(engine, StartEngine(arguments | _ENGINE), Started, LIMIT_S)
        _require_modules(patterns, cells.ask(engine, Call("module_paths"), Returned, LIMIT_S).value)
        for call, loads in passes:
            cells.ask(engine, call, Returned, LIMIT_S)
            for load in loads:
                cells.ask(engine, load, Generated, LIMIT_S)
        observed = cells.ask(engine, Call("end_observation"), Returned, LIMIT_S)
    return Observed.model_validate_json(observed.value)


def _require_modules(patterns: list[str], paths: list[str]) -> None:
    for pattern in patterns:
        if not any(is_named(path, pattern) for path in paths):
            known = ", ".join(dict.fromkeys(any_layer(path) for path in paths if path))
            raise FarmError(shorten(f"no module's path ends in {pattern}. The model has {known}"))
