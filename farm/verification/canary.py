"""A verification whose right verdict is known, which tells a bad device from a bad candidate."""

from functools import cache

from farm.schema.config import Options
from farm.schema.config_files import load_options
from farm.schema.record import Record
from farm.sources.source import Source
from farm.tasks import TaskSource

CHECK = "L2"
TRUST_S = 30  # How long a pass at L2 vouches for a device's arithmetic.
TASK = TaskSource(
    "canary",
    Source(
        text="""import torch

class Model(torch.nn.Module):
    def forward(self, x, y):
        return x * y + x.amax(-1, keepdim=True)

def get_inputs():
    return [torch.randn(64, 512), torch.randn(64, 512)]

def get_init_inputs():
    return []
"""
    ),
)


@cache
def options() -> Options:
    """Its candidate is its own reference."""
    chosen = load_options("rl", allow_library=True)
    quick = {"l2_inputs": 20, "stall_s": 60}
    return chosen.model_copy(update={"profile": chosen.profile.model_copy(update=quick)})


def is_suspect(record: Record, since_a_pass_s: float) -> bool:
    """Whether this rejection could be the device's doing, and must wait for a canary."""
    if record.error_class in (None, "regression") or record.reused_from or not record.l2:
        return False
    return record.error_class in ("crash", "timeout", "memory") or since_a_pass_s > TRUST_S
