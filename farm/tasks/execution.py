"""Running a task's file in a process that goes on to other tasks."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from runpy import run_path
from typing import Any, TypeVar

import torch

from farm.schema.errors import is_out_of_memory
from farm.sources.source import MAIN, Source

MAX_IDLE_GPU_BYTES = 2**30
LARGE_GPU_BYTES = 2**33  # A cache beyond this is worth returning in the middle of a verification.
T = TypeVar("T")


def execute(source: Source) -> dict[str, Any]:
    """Run the file with its helpers importable, and leave none of them for the next task."""
    with tempfile.TemporaryDirectory() as folder:
        source.write(Path(folder))
        sys.path.append(folder)
        try:
            return run_path(str(Path(folder, MAIN)), run_name="_task")
        finally:
            sys.path.remove(folder)
            for name in source.helpers:
                sys.modules.pop(name, None)


def attempt(run: Callable[[], T]) -> T | None:
    """None if the task's code fails. A broken or full device is no fault of the task's."""
    try:
        return run()
    except Exception as error:
        if isinstance(error, torch.AcceleratorError) or is_out_of_memory(str(error)):
            raise
        return None


def trim_gpu_cache(limit: int = MAX_IDLE_GPU_BYTES) -> None:
    """A new allocation waits for every context that is being made, so a little is kept."""
    if torch.cuda.is_initialized() and torch.cuda.memory_reserved() > limit:
        torch.cuda.empty_cache()


def restore_torchs_defaults() -> None:
    torch.set_default_dtype(torch.float32)
    torch.set_default_device(None)
    torch.set_float32_matmul_precision("highest")
    torch._C._set_deterministic_algorithms(False)
    cudnn = torch.backends.cudnn
    cudnn.enabled = cudnn.allow_tf32 = True
    cudnn.benchmark = cudnn.deterministic = False
