"""What the farm needs to know of torch.compile."""

from contextlib import AbstractContextManager

from farm.patching.torch import INDUCTOR_LAUNCH

# Imported, for seconds, by the first mention of torch.compile.
COMPILER = "torch._inductor.compile_fx"


def without_launches() -> AbstractContextManager[object]:
    """Its kernels are built, and left for a later call to tune and run."""
    return INDUCTOR_LAUNCH.replaced(lambda *_, **__: None)
