"""A submission as it travels to the farm: by value, with its files read."""

import uuid
from dataclasses import dataclass
from typing import NamedTuple, Self

from pydantic import JsonValue, TypeAdapter

from farm.languages import Dsl, detect
from farm.languages.cuda import c_entry
from farm.languages.python import borrowed
from farm.languages.python import syntax as python_syntax
from farm.schema.config import Options
from farm.schema.errors import Failure, invalid_task
from farm.sources.source import Source
from farm.submit.precision import cast_candidate, cast_task
from farm.tasks import TaskSource


@dataclass
class Request:
    """One that could not be read holds its failure."""

    id: str
    batch_id: str
    candidate_id: str
    state_vector: JsonValue = None
    tags: dict[str, JsonValue] | list[str] | None = None
    candidate_path: str | None = None
    candidate: Source | None = None
    task: TaskSource | None = None
    failure: Failure | None = None
    # Found by the caller. Parsing is most of the cost of the commonest verdict, and this way it
    # grows with the number of drivers.
    dsl: Dsl | None = None
    text_fault: Failure | None = None
    replay_of: str | None = None  # A record's id, whose seed this is.
    seed: int | None = None

    def parse(self, options: Options | None = None) -> Self:
        if self.candidate:
            self.dsl = detect(self.candidate)
        if self.candidate and self.task:
            in_python, lacks_names = python_syntax.check(self.candidate, self.task.entry_point)
            if lacks_names and self.task.source and self.task.format == "kernelbench":
                self.candidate = borrowed.with_constants(self.candidate, self.task.source)
                in_python, _ = python_syntax.check(self.candidate, self.task.entry_point)
            self.text_fault = in_python or c_entry.fault_in(self.candidate)
            if options:
                self._adapt(self.candidate, self.task, options)
        return self

    def _adapt(self, candidate: Source, task: TaskSource, options: Options) -> None:
        """Writes into the sources the options that make the task another task."""
        if not (source := task.source) or task.format != "kernelbench":
            # Regions and definitions state their own types, and have no backward pass.
            if options.backward:
                self.failure = invalid_task("--backward needs a KernelBench task").failure
            return
        if options.precision:
            source = cast_task(source, options.precision)
            self.candidate = cast_candidate(candidate, options.precision)
        if options.backward:
            source = source.model_copy(update={"text": f"{source.text}\nBACKWARD = True\n"})
        if source is not task.source:
            self.task = task.with_source(source)


class SerializedRequest(NamedTuple):
    """A request and its options as JSON, which is how they travel and wait in the inbox."""

    id: str
    batch_id: str
    request: str
    options: str

    @classmethod
    def of(cls, request: Request, options: str) -> "SerializedRequest":
        return cls(request.id, request.batch_id, _REQUEST.dump_json(request).decode(), options)

    def read_request(self) -> Request:
        return _REQUEST.validate_json(self.request)


_REQUEST = TypeAdapter(Request)


def new_id() -> str:
    return uuid.uuid4().hex[:16]
