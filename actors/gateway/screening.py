"""What the gateway takes from a `Farm`: sources by value, and nothing that names a path here."""

import re
from dataclasses import replace
from pathlib import PurePosixPath
from typing import get_args

from farm.link.messages import ID_PATTERN
from farm.regions import REGIONS
from farm.schema.config import Arch, Options
from farm.schema.config_files import HUB_ID
from farm.schema.errors import FarmError, Halt, incomplete, invalid_task
from farm.sources.reading import MAX_BYTES
from farm.sources.source import OVERLAY, UNPACKED, Source
from farm.submit.request import Request
from farm.submit.submission import Submission
from farm.tasks import TaskSource

_OF_READING = ("rejected", "incomplete", "invalid_task")  # The verdicts that reading a file gives.
_MAX_NAME_BYTES, _MAX_PATH_BYTES = 255, 1024
_BY_RAY = "so it cannot go through the gateway: give the Ray cluster's address"


def check_options(options: Options) -> None:
    for setup in options.serving:
        named_folder = setup.weights and not re.fullmatch(HUB_ID, setup.weights)
        if named_folder or re.search(r'/|"[.~]', setup.model_dump_json(include={"name", "engine"})):
            raise FarmError(f"the serving set-up {setup.name} names a path, {_BY_RAY}")


def screened(sent: Request, options: Options) -> Request:
    """Parsed here, so that the farm's Python gives the verdict, and not the caller's.

    ValueError is for a request that no `Farm` sends.
    """
    if not all(re.fullmatch(ID_PATTERN, id_) for id_ in (sent.id, sent.batch_id)):
        raise ValueError("a request's id and batch_id are 16 hexadecimal digits")
    if sent.failure and sent.failure.verdict not in _OF_READING:
        raise ValueError(f"a request cannot come as {sent.failure.verdict}")
    labels = {name: getattr(sent, name) for name in ("candidate_id", "state_vector", "tags")}
    Submission(candidate="", **labels)  # It holds the limits on these.
    bare = Request(sent.id, sent.batch_id, candidate_path=sent.candidate_path, **labels)
    try:
        if sent.task:
            _check_task(sent.task)
        if sent.candidate:
            _check_candidate(sent.candidate)
    except Halt as halt:
        return replace(bare, failure=halt.failure)
    whole = replace(bare, candidate=sent.candidate, task=sent.task, failure=sent.failure)
    return whole.parse(options)


def _check_task(task: TaskSource) -> None:
    if "/" in task.name or not (task.source or task.name in REGIONS):
        raise invalid_task(f"this farm has no task {task.name[:100]!r}")
    if task.source:
        _check_paths(task.source)


def _check_candidate(source: Source) -> None:
    _check_paths(source)
    if sum(map(len, source.by_path.values())) > 2 * MAX_BYTES:  # With what the farm adds to it.
        raise incomplete("its sources are over the limit of 1 MiB")
    if source.target not in (None, *get_args(Arch)):
        raise incomplete("it was written for an architecture that this farm does not know")


def _check_paths(source: Source) -> None:
    """A node writes these files into a folder of their own, which none may lead out of."""
    if source.wheel:
        raise incomplete(f"a node reads a wheel from its path, {_BY_RAY}")
    if source.linked:
        raise incomplete(f"a node reads a task's large files from their paths, {_BY_RAY}")
    if source.unchanged:
        raise incomplete(f"a node completes a checkout from its installed files, {_BY_RAY}")
    written = {PurePosixPath(name) for name in source.by_path | source.packages}
    for path in [*written, *map(PurePosixPath, source.overlay)]:
        under_a_file = not written.isdisjoint(path.parents)
        if not _is_inside(path) or under_a_file or path.parts[0] in (OVERLAY, UNPACKED):
            raise incomplete(f"a source cannot have a file at {str(path)[:100]!r}")


def _is_inside(path: PurePosixPath) -> bool:
    longest = max((len(part.encode()) for part in path.parts), default=0)
    fits = 0 < longest <= _MAX_NAME_BYTES and len(str(path).encode()) <= _MAX_PATH_BYTES
    return fits and not path.is_absolute() and ".." not in path.parts and "\0" not in str(path)
