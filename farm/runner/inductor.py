"""What the farm needs to know of torch.compile."""

from contextlib import AbstractContextManager
from unittest import mock

# Imported, for seconds, by the first mention of torch.compile.
COMPILER = "torch._inductor.compile_fx"


def without_launches() -> AbstractContextManager[object]:
    """Its kernels are built, and left for a later call to tune and run."""
    return mock.patch("torch._inductor.runtime.triton_heuristics.CachingAutotuner.run")
