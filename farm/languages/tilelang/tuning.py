"""The configurations that TileLang's autotuner passes over. Another process may choose any."""

from typing import Any

from farm.languages.launches import Launches
from farm.patching.tilelang import AUTOTUNER_RUN, AUTOTUNER_TRIAL, CALL_KERNEL


def install(launches: Launches) -> None:
    shipped_trial, shipped_run = AUTOTUNER_TRIAL.get(), AUTOTUNER_RUN.get()
    shipped_call = CALL_KERNEL.get()
    timed: dict[Any, list[Any]] = {}  # By tuner, in its present run.
    alternatives: dict[Any, list[Any]] = {}  # By the kernel that was chosen.

    def trial(tuner: Any, jit_kernel: Any, **kwargs: Any) -> Any:
        latencies = shipped_trial(tuner, jit_kernel, **kwargs)
        timed.setdefault(tuner, []).append(jit_kernel)
        return latencies

    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        result = shipped_run(tuner, *args, **kwargs)
        # One with other buffers, such as a workspace, cannot take the chosen one's arguments.
        buffers = repr(result.kernel.params)
        if kernels := [k for k in timed.pop(tuner, []) if repr(k.params) == buffers]:
            alternatives[result.kernel] = kernels
            launches.configurations = max(launches.configurations, len(kernels))
        return result

    def call(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if (number := launches.configuration) is not None and (kernels := alternatives.get(kernel)):
            kernel = kernels[number % len(kernels)]
        return shipped_call(kernel, *args, **kwargs)

    AUTOTUNER_TRIAL.replace(trial)
    AUTOTUNER_RUN.replace(run)
    CALL_KERNEL.replace(call)
