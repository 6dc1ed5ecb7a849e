"""The ways in which a verification ends early."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, get_args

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
# What the farm acts on, so that it need not read the feedback.
Code = Literal["out_of_memory", "over_limit"]
MAX_FEEDBACK = 2000
_NEWER_PTX = re.compile(r"compiled with an unsupported toolchain|UNSUPPORTED_PTX_VERSION")


class FarmError(Exception):
    """A bad option or config, or a farm that cannot be reached. Never a bad candidate."""


class Crowded(Exception):
    """The device ran out of memory while others shared it, which is nobody's verdict."""


class Lost(Exception):
    """A worker died, or its disk filled. Only if that keeps happening is the candidate to blame."""


class ChampionFailed(RuntimeError):
    """Beside a challenger, which may have been the cause. It is then verified alone."""


@dataclass(frozen=True)
class Failure:
    verdict: Verdict
    feedback: str
    error_class: ErrorClass | None = None
    level: Level | None = None  # Set when the fault belongs to an earlier level than found it.
    code: Code | None = None

    def __post_init__(self) -> None:
        # A file's name may hold bytes that JSON cannot.
        object.__setattr__(self, "feedback", self.feedback.encode(errors="replace").decode())


CANCELLED = Failure("incomplete", "cancelled by its caller")


class Halt(Exception):
    """Carries a failure out of a level."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


class OutOfTime(Halt):
    """A budget ran out, which does not show that the candidate would never have finished."""


def rejection(error_class: ErrorClass, feedback: str, level: Level | None = None) -> Halt:
    return Halt(Failure("rejected", feedback, error_class, level))


def over_limit(error_class: ErrorClass, feedback: str) -> Halt:
    return Halt(Failure("rejected", feedback, error_class, code="over_limit"))


def reported(error_class: ErrorClass | None, words: str, level: Level | None = None) -> Halt:
    """A failure in another program's words, which are read here and nowhere later."""
    if _NEWER_PTX.search(words):
        return incomplete(shorten(f"the GPU's driver is too old for PTX that it loads: {words}"))
    code: Code | None = "out_of_memory" if is_out_of_memory(words) else None
    return Halt(Failure("rejected", words, error_class, level, code))


def incomplete(reason: str) -> Halt:
    return Halt(Failure("incomplete", reason))


def invalid_task(reason: str) -> Halt:
    return Halt(Failure("invalid_task", reason))


@contextmanager
def at_shape(words: str) -> Iterator[None]:
    """Adds to a failure where it happened, for a shape that its reader has not been told of."""
    try:
        yield
    except Halt as halt:
        halt.failure = replace(
            halt.failure, feedback=shorten(f"at {words}: {halt.failure.feedback}")
        )
        raise


def is_out_of_memory(text: str) -> bool:
    """In the words of torch, CUDA's driver, cuBLAS, cuFFT or cuDNN."""
    return bool(re.search(r"out of memory|OUT_OF_MEMORY|_ALLOC(ATION)?_FAILED", text))


def shorten(text: str, limit: int = MAX_FEEDBACK) -> str:
    """Feedback starts with the line and ends with the reason, so the middle goes."""
    text = text.encode(errors="replace").decode().strip()
    half = max(0, limit // 2 - 5)
    return text if len(text) <= limit else f"{text[:half]} [...] {text[len(text) - half :]}"


class _Invalid(Protocol):
    def errors(self) -> Sequence[Any]: ...


def explain(error: _Invalid) -> str:
    """One line that names each bad field."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, item["loc"])), item["msg"]]))
        for item in error.errors()
    )
