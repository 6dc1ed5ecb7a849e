"""Noting Triton's launches without compiling them, which is quick enough for thousands of sizes."""

from typing import Any

from triton.runtime.jit import JITFunction

from farm.languages.launches import Launches, Seen
from farm.languages.triton import ahead, interpreter
from farm.languages.triton.features import bind
from farm.patching.triton import JIT_RUN


def install(arch: str, launches: Launches) -> None:
    ahead.do_without_gpu(arch, attempt=lambda call: None)

    def run(self: JITFunction, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if not warmup:
            bound = bind(self, args, kwargs)
            launches.see(Seen(self.__name__, tuple(grid(bound) if callable(grid) else grid), bound))
        return interpreter.Compiled(self, kwargs)

    JIT_RUN.replace(run)
