"""The times that L3 does not believe."""

from collections.abc import Callable

import torch

from farm.judge.job import Job
from farm.runner.protocol import Called
from farm.schema.errors import rejection
from farm.tasks.info import Case

PROBES = 8
SLOW_CLOCK = 0.95


def refuse_impossible(job: Job, case: Case, reply: Called, seen: set[str]) -> None:
    """`seen` holds the kernels that L2 saw at this shape."""
    launched = {kernel.name for kernel in reply.kernels}
    activity, floor_us = reply.activity, _least_time_us(job, case)
    if launched - seen or (seen and not launched):
        fraud = f"ran the kernels {sorted(launched)} while timed, and {sorted(seen)} in L2"
    elif job.device == "cpu":
        fraud = "" if reply.wait_us else "claims to take no time"
    elif not activity or not activity.device_us:
        fraud = "did none of its work on the GPU"
    elif activity.outside_call:
        fraud = "used the GPU between calls"
    elif activity.device_us < floor_us:
        fraud = f"claims {activity.device_us:.3g} µs, and its memory traffic needs {floor_us:.3g}"
    else:
        fraud = ""
    if fraud:
        raise rejection("timing_fraud", f"at {case.shape.label} it {fraud}")


def refuse_a_slow_clock(claimed_us: Callable[[], float], true_us: Callable[[], float]) -> None:
    """Each reads one kernel of the farm's. The judge's own clock cannot tell 2 µs from 1.6."""
    for _ in range(PROBES):
        claimed, true = claimed_us(), true_us()
        if claimed > SLOW_CLOCK * true:
            return
    raise rejection("timing_fraud", f"its clock reads {claimed:.3g} µs for {true:.3g}")


def _least_time_us(job: Job, case: Case) -> float:
    """The roofline. Outputs may end in the cache, and a user's task may ignore its inputs."""
    if not job.device_context.hardware.peak_bytes_per_s:
        return 0.0
    read = 0 if job.task.source else case.read_bytes
    written = case.written_bytes - torch.cuda.get_device_properties().L2_cache_size
    return (read + max(0, written)) / job.device_context.hardware.peak_bytes_per_s * 1e6
