"""A check: one step of a verification."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from farm.judge.job import Job
from farm.schema.errors import Level
from farm.schema.record import Record
from farm.schema.results import LevelResult


class Where(Enum):
    """Where a check runs."""

    COMPILE_POOL = auto()  # On a node's cores, with no GPU.
    SESSION = auto()  # In the judge that ran the check before. Its function takes that judge too.
    JUDGE = auto()  # In a judge that holds nothing of earlier checks.
    ALL_DEVICES = auto()  # With the job's GPUs reserved for it alone.


@dataclass(frozen=True)
class Check:
    """A level is named for itself. Any other check, except the proof, gives a `DeepResult`."""

    name: str
    where: Where
    function: str  # "module:name", which takes the job. Only the process that runs it imports it.
    applies: Callable[[Job, Record], object] = lambda *_: True
    level: Level = "L2"  # Whose budget it has, and where it fails.
    extra_memory: Callable[[Job], float] = lambda _: 0  # On the GPU, beyond what L2 takes.
    in_every_profile: bool = False  # Otherwise a deep check runs only where those are asked for.
    in_background: bool = False  # The levels go on meanwhile. The next deep check waits for it.

    @property
    def is_deep(self) -> bool:
        return self.name != self.level

    def run(self, *arguments: Any) -> LevelResult:
        return pkgutil.resolve_name(self.function)(*arguments)
