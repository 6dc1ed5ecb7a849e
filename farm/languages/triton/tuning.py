"""Autotuners in a runner that launches: their budget, and the configurations that they pass over.

Timing decides anew in each process which configuration serves a size. So every one that can be
launched must be right.
"""

import contextlib
import math
from typing import Any

from triton.runtime.autotuner import Autotuner, Config

from farm.languages.launches import Launches
from farm.patching.triton import AUTOTUNER_BENCH, AUTOTUNER_DISK_CACHE, AUTOTUNER_RUN
from farm.sandbox.allowance import off_budget


def ignore_disk_cache() -> None:
    """Or L2 would trust the timings of L1, which are made up."""

    def tune(_: Autotuner, __: Any, ___: Any, benchmark: Any) -> bool:
        benchmark()
        return False

    AUTOTUNER_DISK_CACHE.replace(tune)


def install(launches: Launches) -> None:
    shipped_bench, shipped_run = AUTOTUNER_BENCH.get(), AUTOTUNER_RUN.get()
    timed: dict[Autotuner, list[Config]] = {}  # In its present run, less those that cannot launch.
    choices: dict[Autotuner, dict[Any, list[Config]]] = {}  # By its keys.

    def bench(tuner: Autotuner, *args: Any, config: Config, **kwargs: Any) -> Any:
        # Each configuration takes 0.1 s a shape. The first still counts, so that a hang ends early.
        with off_budget() if tuner in timed else contextlib.nullcontext():
            configs = timed.setdefault(tuner, [])
            timing = shipped_bench(tuner, *args, config=config, **kwargs)
        configs += [config] * (timing != [math.inf] * 3)
        return timing

    def run(tuner: Autotuner, *args: Any, **kwargs: Any) -> Any:
        chosen = {}
        if (number := launches.configuration) is not None:
            for key, configs in choices.get(tuner, {}).items():
                if key in tuner.cache:
                    chosen[key], tuner.cache[key] = tuner.cache[key], configs[number % len(configs)]
        try:
            result = shipped_run(tuner, *args, **kwargs)
        finally:
            tuner.cache.update(chosen)
        if configs := timed.get(tuner, []):
            choices.setdefault(tuner, {})[next(reversed(tuner.cache))], timed[tuner] = configs, []
            launches.configurations = max(launches.configurations, len(configs))
        return result

    AUTOTUNER_BENCH.replace(bench)
    AUTOTUNER_RUN.replace(run)
