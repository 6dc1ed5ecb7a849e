"""A candidate is not at fault for a target that is unknown, or that it was not written for."""

from collections.abc import Iterator
from contextlib import contextmanager

from farm.dsl import SHARED_MEMORY_BYTES
from farm.errors import Halt, incomplete
from farm.job import Job

_OF_ONE_GPU = ("arch_compat", "shared_memory", "register")  # Faults that another GPU may not have.


@contextmanager
def building_for_target(job: Job) -> Iterator[None]:
    if job.arch not in SHARED_MEMORY_BYTES and job.dsl != "cpp":
        known = ", ".join(SHARED_MEMORY_BYTES)
        raise incomplete(f"this host's GPU is {job.arch}, and the farm supports only {known}")
    own = job.candidate.target or job.arch
    try:
        yield
    except Halt as halt:
        if own != job.arch and halt.failure.error_class in _OF_ONE_GPU:
            reason = f"it was written for {own}, and does not build for {job.arch}"
            raise incomplete(f"{reason}:\n{halt.failure.feedback}") from None
        raise
