"""A judge as a Ray actor, so that a task can kill it without harm to its pool."""

from typing import Any, NamedTuple

from farm.host import imports
from farm.sandbox.device_context import DeviceContext
from farm.schema.errors import Failure
from farm.tasks import TaskSource
from farm.tasks.info import Place, TaskInfo
from farm.tasks.places import fault_in
from farm.verification import surroundings


class Checked(NamedTuple):
    """A task's check, and what it depended on."""

    outcome: TaskInfo | Failure
    stamps: surroundings.Stamps


class JudgeActor:
    def __init__(self, device_context: DeviceContext) -> None:
        with imports.gc_frozen():
            from farm.checks.judge import Judge  # Loads torch, which only this process needs.

            self._judge = Judge(device_context)

    def check_task(self, task: TaskSource, *arguments: Any) -> Checked:
        with surroundings.watching(task) as stamps:
            outcome = self._judge.check_task(task, *arguments)
        if isinstance(outcome, TaskInfo) and isinstance(outcome.place, Place):
            outcome = fault_in(outcome.place) or outcome
        return Checked(outcome, stamps)

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._judge, method)(*arguments)
