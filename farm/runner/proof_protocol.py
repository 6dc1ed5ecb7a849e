"""What the proof asks of a candidate's runner and of the prover's."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from farm.plans.plan import Part, Plan, TokenRange
from farm.runner.protocol import MAX_KERNELS, Text
from farm.schema.results import Count
from farm.tasks import TaskSource
from farm.tasks.info import Case, InitArguments


@dataclass(frozen=True)
class Subject:
    """What both sides are recorded on."""

    init_arguments: InitArguments
    seed: int
    case: Case
    tokens: TokenRange | None = None


@dataclass(frozen=True)
class RecordPlan:
    subject: Subject
    choices: list[int]  # Of its autotuners, in the order of their first launches. The rest are 0.


@dataclass(frozen=True)
class Prove:
    task: TaskSource
    subject: Subject
    plans: list[Plan]
    seconds: float


class Recorded(Part):
    plan: Plan | None = None  # None too if it does not support the shape, or these choices.
    options: Annotated[list[Count], Field(max_length=MAX_KERNELS)] = []  # That each autotuner had.
    deferred: Text | None = None
