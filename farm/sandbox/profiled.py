"""The program that `ncu` runs: python -m farm.sandbox.profiled CALL_FILE, beside the source."""

import sys
from pathlib import Path

import torch

from farm.dsl import WITHOUT_INTERPRETER, Launches, languages_for
from farm.sandbox import overlay
from farm.sandbox.program import Program

WARM_UPS, ITERATIONS = 3, 5


@torch.no_grad()
def main(call: Path) -> None:
    dsl, arch, entry_point, init_arguments, arguments = torch.load(call, weights_only=False)
    if dsl in WITHOUT_INTERPRETER:  # So that it runs the build that was timed.
        for language in languages_for(dsl):
            language.install("cuda", arch, Launches())
    overlay.mount(call.parent)
    program = Program(call.parent, entry_point)
    program.build(init_arguments, 0, "cuda")
    for _ in range(WARM_UPS):
        program.call(*arguments)
    torch.cuda.synchronize()
    with torch.cuda.profiler.profile():
        for _ in range(ITERATIONS):
            program.call(*arguments)
        torch.cuda.synchronize()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
