"""Running one of a job's programs under an NVIDIA tool, in a cell of its own."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from farm.judge.job import Job, Role

_MAX_LOG_BYTES = 2**24


def command_for(
    job: Job, role: Role, work: Callable[..., None], inputs: list[list[Any]]
) -> list[str]:
    """What follows the tool's own options. `work` is a function of farm.runner.under_tool."""
    calls = job.workspace(role).source / "calls.pt"
    dsls = [language.name for language in job.languages_of(role)]
    program = dsls, job.arch, job.task.entry_point, job.task_info.init_arguments
    torch.save((work, *program, inputs), calls)
    return [sys.executable, "-P", "-m", work.__module__, str(calls)]


def read_log(path: Path) -> str:
    """The candidate can write where it lies, so it may be a link or a pipe."""
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _MAX_LOG_BYTES:
        return ""
    return path.read_text(errors="replace")
