"""Running a task's file in a process that goes on to other tasks."""

import sys
import tempfile
from pathlib import Path
from runpy import run_path
from typing import Any

import torch

from farm.sources.source import MAIN, Source

MAX_IDLE_GPU_BYTES = 2**30
LARGE_GPU_BYTES = 2**33  # A cache beyond this is worth returning in the middle of a verification.


def execute(source: Source) -> dict[str, Any]:
    """Run the file with its helpers importable, and leave none of them for the next task."""
    with tempfile.TemporaryDirectory() as folder:
        source.write(Path(folder))
        sys.path.append(folder)
        try:
            return run_path(str(Path(folder, MAIN)), run_name="task")
        finally:
            sys.path.remove(folder)
            for name in source.helpers:
                sys.modules.pop(name, None)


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
