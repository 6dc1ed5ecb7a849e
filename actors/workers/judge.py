"""A judge as a Ray actor, so that a task can kill it without harm to its pool."""

from typing import Any, NamedTuple

from farm.host import imports
from farm.sandbox.device_context import Site
from farm.schema.errors import Failure
from farm.tasks import TaskSource
from farm.tasks.info import Facts, Place
from farm.tasks.places import fault_in
from farm.verification import surroundings


class Checked(NamedTuple):
    """A task's check, and what it depended on."""

    outcome: Facts | Failure
    stamps: surroundings.Stamps


class JudgeActor:
    def __init__(self, site: Site) -> None:
        with imports.for_good():
            from farm.checks.judge import Judge  # Loads torch, which only this process needs.

            self._judge = Judge(site)

    def check_task(self, task: TaskSource, *arguments: Any) -> Checked:
        with surroundings.watching(task) as stamps:
            outcome = self._judge.check_task(task, *arguments)
        if isinstance(outcome, Facts) and isinstance(outcome.place, Place):
            outcome = fault_in(outcome.place) or outcome
        return Checked(outcome, stamps)

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._judge, method)(*arguments)
