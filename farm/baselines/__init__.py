"""vLLM's own kernels, each written as a candidate for the region of its name, and read as text."""

from pathlib import Path

from farm.sources.source import Source
from farm.tasks import TaskSource

ONLY_ON = {"mla_decode": "sm_90"}  # FlashAttention 3.


def production_kernel(task: TaskSource) -> Source | None:
    if task.source or not (path := Path(__file__).with_name(f"{task.name}.py")).exists():
        return None
    return Source(text=path.read_text("utf-8"))
