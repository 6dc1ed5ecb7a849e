"""What a Serve replica asks of its confined engine."""

from dataclasses import dataclass, field
from typing import Any

from farm.schema.results import BackEnds, Count, Measured, Name


@dataclass(frozen=True)
class StartEngine:
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Generate:
    """All at once."""

    prompts: list[list[int]]
    output_tokens: int
    sampling: dict[str, Any] = field(default_factory=dict)  # With none, it is greedy.


@dataclass(frozen=True)
class Trace:
    load: Generate


@dataclass(frozen=True)
class Score:
    """Each as a prompt, and then its first token again at each of so many decoding steps."""

    sequences: list[list[int]]
    steps: int
    crowd: Generate  # They are scored one at a time, and then together in the midst of this.


@dataclass(frozen=True)
class Call:
    """A method of the worker's extension."""

    method: str
    arguments: tuple[Any, ...] = ()


class Returned(Measured):
    value: Any  # From the first rank.


class Started(Measured):
    back_ends: BackEnds


class Generated(Measured):
    tokens: Count
    ttft_s: list[float]
    tpot_s: list[float]


class Traced(Measured):
    kernels: dict[Name, tuple[Count, float]]  # Calls and microseconds.
    runs: dict[Name, Count]  # Of each plugin's kernel, eager or replayed.


class Scored(Measured):
    log_probabilities: list[float | None]  # Null where not finite.
