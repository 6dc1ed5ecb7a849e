"""A submission as it travels to the farm: by value, with its files read."""

import uuid
from dataclasses import dataclass
from typing import NamedTuple, Self

from pydantic import JsonValue, TypeAdapter

from farm.languages import Dsl, detect
from farm.languages.cuda import c_entry
from farm.languages.python import borrowed
from farm.languages.python import syntax as python_syntax
from farm.schema.errors import Failure
from farm.sources.source import Source
from farm.submit.precision import Precision, cast_candidate, cast_task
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

    def parse(self, precision: Precision | None = None) -> Self:
        if self.candidate:
            self.dsl = detect(self.candidate)
        if self.candidate and self.task:
            in_python, lacks_names = python_syntax.check(self.candidate, self.task.entry_point)
            if lacks_names and self.task.source and self.task.format == "kernelbench":
                self.candidate = borrowed.with_constants(self.candidate, self.task.source)
                in_python, _ = python_syntax.check(self.candidate, self.task.entry_point)
            self.text_fault = in_python or c_entry.fault_in(self.candidate)
            # Regions and definitions state their own types.
            if precision and self.task.source and self.task.format == "kernelbench":
                self.task = self.task.with_source(cast_task(self.task.source, precision))
                self.candidate = cast_candidate(self.candidate, precision)
        return self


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
