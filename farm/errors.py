"""The ways in which a verification ends early."""

from dataclasses import dataclass
from typing import Literal, get_args

from pydantic import ValidationError

Level = Literal["L0", "L1", "L2", "L3", "L4"]
LEVELS: tuple[Level, ...] = get_args(Level)
Verdict = Literal["promoted", "passed", "rejected", "incomplete", "invalid_task", "error"]
ErrorClass = Literal[
    "syntax", "import", "type",
    "abi", "register", "shared_memory", "arch_compat", "compile",
    "numerical", "precision", "distribution", "shape", "mutation", "stale", "no_kernel", "memory",
    "race", "crash", "timeout",
    "regression", "timing_fraud", "parity", "integration",
]  # fmt: skip


class FarmError(Exception):
    """A bad option or config, or a farm that cannot be reached. Never a bad candidate."""


class Crowded(Exception):
    """The device ran out of memory while others shared it, which is nobody's verdict."""


@dataclass(frozen=True)
class Failure:
    verdict: Verdict
    feedback: str
    error_class: ErrorClass | None = None
    level: Level | None = None  # Set when the fault belongs to an earlier level than found it.


class Halt(Exception):
    """Carries a failure out of a level."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


def rejection(error_class: ErrorClass, feedback: str, level: Level | None = None) -> Halt:
    return Halt(Failure("rejected", feedback, error_class, level))


def incomplete(reason: str) -> Halt:
    return Halt(Failure("incomplete", reason))


def invalid_task(reason: str) -> Halt:
    return Halt(Failure("invalid_task", reason))


def explain(error: ValidationError) -> str:
    """One line that names each bad field."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, item["loc"])), item["msg"]]))
        for item in error.errors()
    )
