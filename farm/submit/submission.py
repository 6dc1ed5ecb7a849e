"""What a caller asks for, and how its files are read."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, ConfigDict, JsonValue, field_validator
from pydantic_core import from_json, to_json

from farm.definitions import backendbench, gpu_mode
from farm.definitions.files import definition_file, is_json, read_json, read_problem
from farm.definitions.schema import Problem
from farm.definitions.solution import Solution
from farm.host.installation import is_client_only
from farm.languages.cuda import c_entry
from farm.regions import REGIONS
from farm.schema.config import Options
from farm.schema.errors import Failure, FarmError, Halt, incomplete, invalid_task, rejection
from farm.sources import packages, wheels
from farm.sources.reading import Unreadable, decode, read_text
from farm.sources.replies import code_in
from farm.sources.source import MAIN, Source
from farm.submit import patches
from farm.submit.request import Request, new_id
from farm.tasks import TaskSource

MAX_METADATA_BYTES = 2**16
SUFFIXES = (".py", ".cu", *patches.SUFFIXES, wheels.SUFFIX)
_TARGET_REGION = re.compile(
    r"""^(?:// *)?TARGET_REGION *(?:: *str *)?= *["'](.*?)["']""", re.MULTILINE
)


class Submission(BaseModel):
    """`candidate` is source or a path; `task` is a region's name, source or a path."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    candidate: str | Path
    task: str | Path | None = None
    candidate_id: str | None = None
    state_vector: JsonValue = None
    tags: dict[str, JsonValue] | list[str] | None = None

    @field_validator("candidate_id", "state_vector", "tags")
    @classmethod
    def _is_small(cls, value: JsonValue) -> JsonValue:
        if len(text := to_json(value)) > MAX_METADATA_BYTES:
            raise ValueError("is over the limit of 64 KiB")
        from_json(b"[" * 100 + text + b"]" * 100)  # It must still be readable inside a record.
        return value


def prepare(
    submission: Submission | Failure, batch_id: str, options: Options | None = None
) -> Request:
    return read_submission(submission, batch_id).parse(options)


def read_submission(submission: Submission | Failure, batch_id: str) -> Request:
    """The part of `prepare` that needs the caller's files."""
    record_id = new_id()
    if isinstance(submission, Failure):
        return Request(record_id, batch_id, record_id, failure=submission)
    candidate_id = submission.candidate_id or record_id
    request = Request(record_id, batch_id, candidate_id, submission.state_vector, submission.tags)
    if path := _as_path(submission.candidate):
        request.candidate_path = os.fsencode(path).decode(errors="replace")
    with _reading(request):
        if submission.task is not None:
            request.task = read_task(submission.task, submission.candidate)
        if not path:
            _read_candidate(request, _from_text(str(submission.candidate)), None)
        elif path.suffix == wheels.SUFFIX:
            request.candidate = patches.wheel_as_candidate(path, request.task)
        elif patches.is_patch(text := read_text(path), path):
            if is_client_only():
                raise incomplete("a patch needs the farm's own vLLM: submit it with kernel-farm")
            request.candidate = patches.as_candidate(text, path, request.task)
        else:
            _read_candidate(request, packages.with_neighbours(code_in(text), path), path)
    return request


def _read_candidate(request: Request, source: Source, path: Path | None) -> None:
    if is_json(source.text):
        request.candidate = _solution(request, source.text, path)
    elif c_entry.is_cuda_file(source.text, path):
        request.candidate = c_entry.as_candidate(source.text, path)
    else:
        request.candidate = source
    request.task = request.task or _task_of(source, path)
    if (problem := request.task.source) and request.task.format == "gpu_mode":
        request.candidate = gpu_mode.with_modules(request.candidate, problem)
    elif problem and request.task.format == "backendbench":
        request.candidate = backendbench.as_candidate(request.candidate, problem)


def _task_of(candidate: Source, path: Path | None) -> TaskSource:
    if path and gpu_mode.is_submission(candidate.text) and (found := gpu_mode.problem_above(path)):
        return read_task(found)
    return _region(_target_region(candidate))


def _solution(request: Request, text: str, path: Path | None) -> Source:
    """It also gives the request a name and a task, where the caller gave none."""
    solution = read_json(Solution, text, path.name if path else "the solution")
    if request.candidate_id == request.id:
        request.candidate_id = solution.name
    if not request.task:
        if not (found := path and definition_file(path, solution.definition)):
            raise invalid_task(f"no task: pass --task, with the definition {solution.definition}")
        request.task = read_task(found)
    if not (request.task.source and request.task.format == "definition"):
        raise Unreadable("the candidate is a solution in JSON, and its task is not a definition")
    problem = Problem.model_validate_json(request.task.source.text)
    return solution.as_candidate(problem, path)


def prepare_texts(candidate: str, task: str, batch_id: str) -> Request:
    """For a caller on another machine, whose text must never be taken for a path on this one."""
    request = Request(record_id := new_id(), batch_id, record_id)
    with _reading(request):
        with _as_task():
            request.task = TaskSource.of_text(_from_text(task))
        request.candidate = _from_text(candidate)
    return request


@contextmanager
def _reading(request: Request) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        request.failure = rejection("syntax", str(error), "L0").failure
    except Halt as halt:
        request.failure = halt.failure


@contextmanager
def _as_task() -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise invalid_task(f"the task cannot be used: {error}") from None


def task_key(task: str | Path) -> str:
    """For queries, which also take the name or hash of a task whose file is not at hand."""
    path = _as_path(task)
    if task in REGIONS or (path and not os.path.isfile(path)):
        return str(task)
    try:
        return read_task(task).key
    except Halt as halt:
        raise FarmError(halt.failure.feedback) from None


def _as_path(value: str | Path) -> Path | None:
    """Source has several lines. One line is a path if it exists, or if it has no spaces."""
    if isinstance(value, str):
        if not value or "\n" in value or "\0" in value or len(value) > 4096:
            return None
        if is_json(value) and not os.path.lexists(value):
            return None
        if " " in value and not value.endswith(SUFFIXES) and not os.path.lexists(value):
            return None
    return Path(os.path.abspath(os.path.expanduser(value)))


def _from_text(text: str) -> Source:
    return Source(text=code_in(decode(text.encode(errors="surrogatepass"), "the source")))


def helpers_of(path: Path) -> list[str]:
    """The files beside a candidate that it imports or builds, or none if it cannot be read."""
    try:
        return list(
            packages.with_neighbours(code_in(read_text(path)), path).by_path.keys() - {MAIN}
        )
    except (Unreadable, Halt):
        return []


def _read(value: str | Path) -> Source:
    path = _as_path(value)
    return Source.with_helpers(code_in(read_text(path)), path) if path else _from_text(str(value))


def _text_of(candidate: str | Path) -> str:
    return read_text(path) if (path := _as_path(candidate)) else str(candidate)


def read_task(task: str | Path, candidate: str | Path = "") -> TaskSource:
    """The candidate says which operator of a suite is meant."""
    path = _as_path(task)
    if task in REGIONS or (str(task).isidentifier() and not (path and os.path.lexists(path))):
        return _region(str(task))
    with _as_task():
        if path and (problem := gpu_mode.problem_at(path)):
            return TaskSource(*gpu_mode.read_problem(problem), from_file=True)
        if path and backendbench.is_suite(path):
            found = backendbench.read_operator(path, _text_of(candidate))
            return TaskSource(*found, from_file=True)
        source = _read(task)
        if is_json(source.text):
            if not path:
                raise Unreadable("give a definition as a path, by which its workloads are found")
            return TaskSource(*read_problem(path, source.text), from_file=True)
    if not path:
        return TaskSource.of_text(source)
    return TaskSource(os.fsencode(path.stem).decode(errors="replace"), source, from_file=True)


def _region(name: str) -> TaskSource:
    if name not in REGIONS:
        raise invalid_task(
            f"unknown task {name!r}: give a task file, or one of {', '.join(REGIONS)}"
        )
    return TaskSource(name)


def _target_region(candidate: Source) -> str:
    """Read from the text, so that a candidate with a syntax error still has its task."""
    if named := _TARGET_REGION.search(candidate.text):
        return named[1]
    raise invalid_task('no task: pass --task, or set TARGET_REGION = "..." in the candidate')
