"""Failures to build that are due to the host or the target, and not to the candidate."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from farm.host import toolchain
from farm.judge.job import Job
from farm.languages.nvidia.limits import SHARED_MEMORY_BYTES
from farm.schema.errors import Failure, Halt, incomplete

_OF_ONE_GPU = ("arch_compat", "shared_memory", "register")  # Faults that another GPU may not have.
_NO_CUTLASS = re.compile(r"\b(cutlass|cute)/\S+: No such file")


@contextmanager
def building_for_target(job: Job) -> Iterator[None]:
    if job.arch not in SHARED_MEMORY_BYTES and job.language.targets_gpu:
        known = ", ".join(SHARED_MEMORY_BYTES)
        raise incomplete(f"this host's GPU is {job.arch}, and the farm supports only {known}")
    own = job.candidate.target or job.arch
    try:
        yield
    except Halt as halt:
        if own != job.arch and halt.failure.error_class in _OF_ONE_GPU:
            reason = f"it was written for {own}, and does not build for {job.arch}"
            raise incomplete(f"{reason}:\n{halt.failure.feedback}") from None
        if _NO_CUTLASS.search(halt.failure.feedback) and not toolchain.cutlass_headers():
            raise incomplete(
                "this host lacks CUTLASS, which comes with flashinfer-python"
            ) from None
        raise


def built_for_another_gpu(job: Job) -> Failure | None:
    gpu = job.device_context.hardware
    if not gpu.arch or job.arch == gpu.arch:
        return None
    return Failure(
        "incomplete",
        f"it was built for --arch {job.arch}, and the {gpu.name} is {gpu.arch}: leave --arch out, "
        "or choose a GPU with --hardware",
    )
