"""Which engines run together, where the device cannot hold them all."""

from collections.abc import Sequence
from typing import Literal

from farm.judge.job import Role

# The control runs the region in float64: a second honest implementation, to measure parity by.
Side = Role | Literal["control"]
EngineGroup = list[tuple[Side, int]]


def plan(sides: Sequence[Side], numbers: range, room: int, *, control: bool) -> list[EngineGroup]:
    """Each has equal numbers of every side, so that a drift between waves favours none."""
    rounds = room // len(sides)
    engine_groups: list[EngineGroup] = [
        [(side, number) for number in numbers[start : start + rounds] for side in sides]
        for start in range(0, len(numbers), rounds)
    ]
    if control:
        if len(engine_groups[0]) == room:
            engine_groups.insert(0, [])
        engine_groups[0].append(("control", 0))
    return engine_groups
