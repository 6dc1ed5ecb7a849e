"""A judge as a Ray actor, so that a task can kill it without harm to its pool."""

from typing import Any

from farm import imports
from farm.sandbox.site import Site


class JudgeActor:
    def __init__(self, site: Site) -> None:
        with imports.for_good():
            from farm.levels.judge import Judge  # Loads torch, which only this process needs.

            self._judge = Judge(site)

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._judge, method)(*arguments)
