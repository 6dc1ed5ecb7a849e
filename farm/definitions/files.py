"""Finding a definition's files, in either benchmark's layout."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from farm.definitions.schema import Definition, Problem, Stored, Workload
from farm.schema.errors import explain
from farm.sources.linked import digest_of
from farm.sources.reading import Unreadable, read_bytes, read_text
from farm.sources.source import Source

MAX_BLOB_BYTES = 2**23  # That travel with a task.
M = TypeVar("M", bound=BaseModel)


class _Trace(BaseModel):
    """FlashInfer-Bench keeps a workload inside a trace that has no solution."""

    workload: Workload | None = None


def is_json(text: str) -> bool:
    return text.lstrip().startswith("{")


def read_json(schema: type[M], text: str, where: str) -> M:
    try:
        return schema.model_validate_json(text)
    except ValidationError as error:
        raise Unreadable(f"{where}: {explain(error)}") from None


def read_problem(path: Path, text: str) -> tuple[str, Source]:
    """The definition's name, and a source that holds it with its workloads and their tensors."""
    definition = read_json(Definition, text, path.name)
    workloads = list(_workloads(_workload_file(path, definition.name)))
    stored = {i.path for w in workloads for i in w.inputs.values() if isinstance(i, Stored)}
    files = {name: _blob_file(path, name) for name in sorted(stored)}
    linked = files if sum(map(os.path.getsize, files.values())) > MAX_BLOB_BYTES else {}
    try:
        problem = Problem(
            definition=definition,
            workloads=workloads,
            blobs={} if linked else {n: read_bytes(f, MAX_BLOB_BYTES) for n, f in files.items()},
            digests={name: digest_of(file) for name, file in linked.items()},
        )
    except ValidationError as error:
        raise Unreadable(f"{path.name}: {explain(error)}") from None
    paths = {name: str(file) for name, file in linked.items()}
    return definition.name, Source(text=problem.model_dump_json(), linked=paths)


def definition_file(solution: Path, name: str) -> Path | None:
    return _find(solution, "definition.json", "definitions", f"{name}.json")


def _workload_file(definition: Path, name: str) -> Path:
    if found := _find(definition, "workload.jsonl", "workloads", f"{name}.jsonl"):
        return found
    raise Unreadable(
        f"{definition} has no workload.jsonl beside it, and no workloads/**/{name}.jsonl above it"
    )


def _find(start: Path, beside: str, folder: str, name: str) -> Path | None:
    """SOL-ExecBench has a folder for each problem, and FlashInfer-Bench one for each kind."""
    if os.path.isfile(start.with_name(beside)):
        return start.with_name(beside)
    for root in start.parents:
        for parent, _, names in os.walk(root / folder):
            if name in names:
                return Path(parent, name)
    return None


def _workloads(path: Path) -> Iterator[Workload]:
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            where = f"{path.name}, line {number}"
            yield read_json(_Trace, line, where).workload or read_json(Workload, line, where)


def _blob_file(definition: Path, name: str) -> Path:
    for root in definition.parents:
        if os.path.isfile(root / name):
            return root / name
    raise Unreadable(f"a workload needs {name}, which is in no folder above {definition}")
