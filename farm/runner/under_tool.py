"""What NVIDIA's tools run: python -m farm.runner.under_tool CALLS_FILE [REBUILD]."""

import sys
from pathlib import Path
from typing import Any, cast

import torch

from farm.languages import LANGUAGES, Rebuild, hooks_for
from farm.languages.launches import Launches
from farm.languages.triton import ahead as triton_ahead
from farm.languages.triton import tile_limits
from farm.runner import overlay
from farm.runner.program import Program

WARM_UPS, ITERATIONS = 3, 5


def profile(program: Program, inputs: list[list[Any]]) -> None:
    [arguments] = inputs
    for _ in range(WARM_UPS):
        program.call(*arguments)
    torch.cuda.synchronize()
    with torch.cuda.profiler.profile():
        for _ in range(ITERATIONS):
            program.call(*arguments)
        torch.cuda.synchronize()


def call_once(program: Program, inputs: list[list[Any]]) -> None:
    triton_ahead.tune_without_timing(attempt=lambda call: call())
    triton_ahead.zero_scratch_memory()
    for arguments in inputs:
        program.call(*arguments)
        torch.cuda.synchronize()


@torch.no_grad()
def main(calls: Path, rebuild: Rebuild | None = None) -> None:
    """`calls` lies beside the source."""
    work, dsls, arch, entry_point, init_arguments, inputs = torch.load(calls, weights_only=False)
    tile_limits.install(arch)
    own_builds = (LANGUAGES[dsl].uses_nvcc or not LANGUAGES[dsl].always_hooked for dsl in dsls)
    if rebuild or any(own_builds):  # Or it would not start from L1's build.
        for hooks in hooks_for(dsls):
            hooks.install("cuda", arch, Launches(rebuild))
    overlay.mount(calls.parent)
    program = Program(overlay.working_copy(calls.parent), entry_point)
    program.build(init_arguments, 0, "cuda")
    work(program, inputs)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *cast(list[Rebuild], sys.argv[2:]))
