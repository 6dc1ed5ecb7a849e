"""Where languages report what a candidate builds and launches, inside a runner."""

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

from farm.languages import Dsl, Rebuild, most_demanding
from farm.schema.results import Kernel

if TYPE_CHECKING:
    from farm.plans.recorder import Recorder
    from farm.ptx.block import Launch

MOST_SEEN = 256  # In one call, which may loop over a million tokens.


class Seen(NamedTuple):
    """A launch that was neither built nor made."""

    kernel: str
    grid: tuple[int, ...]
    arguments: dict[str, Any]


class Launches:
    """The candidate's own kernels."""

    def __init__(self, rebuild: Rebuild | None = None) -> None:
        self.rebuild = rebuild
        self.around: Callable[[Any], AbstractContextManager[Any]] = contextlib.nullcontext
        self.autotuned = False
        self.configurations = 0  # The most that an autotuner has had to choose from.
        self.configuration: int | None = None  # Each one's for this call, in place of its choice.
        self.caught: list[Launch] = []
        self.seen: list[Seen] = []
        self.loaded: list[Kernel] = []  # Any call may launch these, by a way that has no hook.
        self.plan: Recorder | None = None  # Of the call that is being recorded.
        self.operators: set[str] = set()  # That its CUDA extensions have added to torch.
        self.languages: set[Dsl] = set()  # Of what it has built or launched.
        self.built: dict[str, Kernel] = {}  # By symbol. Each is as it last ran, if a hook saw that.
        self._kernels: dict[int, Kernel] = {}

    @property
    def language(self) -> Dsl | None:
        return most_demanding(*self.languages)

    def note(self, kernel: Kernel) -> None:
        """The last to run comes last, which is how an autotuner's choice is known."""
        self._kernels[id(kernel)] = self._kernels.pop(id(kernel), kernel)
        self.built[kernel.name] = kernel

    def see(self, launch: Seen) -> None:
        if len(self.seen) == MOST_SEEN:
            raise OverflowError(f"over {MOST_SEEN} launches in one call")
        self.seen.append(launch)

    def noting(self, function: Callable[..., Any], kernels: list[Kernel]) -> Callable[..., Any]:
        """For a compiled function, which may launch any of these."""

        def call(*args: Any, **kwargs: Any) -> Any:
            for kernel in kernels:
                self.note(kernel)
            with self.around((args, kwargs)):
                return function(*args, **kwargs)

        return call

    def take(self) -> list[Kernel]:
        kernels, self._kernels = self._kernels, {}
        return [k for k in self.loaded if id(k) not in kernels] + list(kernels.values())
