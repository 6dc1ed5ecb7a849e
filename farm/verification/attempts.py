"""When to try a verification again, and whose fault it is if it never ends."""

from collections import Counter
from typing import Literal

from farm.schema.errors import Failure, Level, Lost

# "worker": a runner, judge or device died while it ran the candidate.
# "device": its pool or node went away, or fails the canary whatever it runs.
# "engine": vLLM failed with the candidate in it, and not without.
Setback = Literal["worker", "device", "engine", "farm"]
LIMITS: dict[Setback, int] = {"worker": 3, "device": 8, "engine": 2, "farm": 3}


class EngineFailed(Exception):
    """Anything may kill one of vLLM's processes, so one failure does not convict the candidate."""


def setback_of(error: BaseException) -> Setback:
    """On a device that is sound."""
    if isinstance(error, EngineFailed):
        return "engine"
    return "worker" if isinstance(error, Lost) else "farm"


class Attempts:
    def __init__(self) -> None:
        self.setbacks: Counter[Setback] = Counter()

    def give_up(self, setback: Setback, reason: str, level: Level) -> Failure | None:
        """The verdict, once there have been enough of one kind."""
        self.setbacks[setback] += 1
        if (count := self.setbacks[setback]) < LIMITS[setback]:
            return None
        if setback == "engine":
            feedback = f"vLLM fails with this kernel in it, in each of {count} attempts: {reason}"
            return Failure("rejected", feedback, "integration", level)
        if setback == "worker":
            feedback = f"it took a worker down in each of {count} attempts: {reason}"
            return Failure("rejected", feedback, "crash", level)
        return Failure("error", f"{count} attempts failed, the last with {reason}")
