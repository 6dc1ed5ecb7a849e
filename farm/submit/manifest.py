"""Batches: a manifest's lines, or the candidates in a folder."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from farm.definitions import gpu_mode
from farm.regions import REGIONS
from farm.schema.errors import Failure, FarmError, explain, shorten
from farm.sources.reading import Unreadable, read_text
from farm.submit.submission import SUFFIXES, Submission, helpers_of

MAX_MANIFEST_BYTES = 64 * 2**20


def read_manifest(path: Path, default_task: str | None) -> Iterator[Submission | Failure]:
    """A broken line gives a failure in its place, so that the rest of the batch goes on."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_MANIFEST_BYTES + 1)
    except OSError as error:
        raise FarmError(f"cannot read the manifest {path}: {error.strerror}") from None
    if len(data) > MAX_MANIFEST_BYTES:
        raise FarmError(f"the manifest {path} is over the limit of 64 MiB: split it")
    if b"\0" in data:
        raise FarmError(f"the manifest {path} is binary, or not UTF-8 text")
    for number, line in enumerate(data.splitlines(), start=1):
        try:
            if text := line.decode("utf-8-sig").strip():
                submission = Submission.model_validate_json(text)
                json.loads(text, object_pairs_hook=_refuse_repeats)
                yield _anchored(submission, path.parent, default_task)
        except ValueError as error:
            yield Failure("invalid_task", shorten(f"{path.name}, line {number}: {_why(error)}"))


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    """Parsers keep the last value, and the first would be lost without a word."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r} is repeated")


def _why(error: ValueError) -> str:
    if isinstance(error, ValidationError):
        return explain(error).replace("at line 1 ", "at ")
    return "not UTF-8 text" if isinstance(error, UnicodeDecodeError) else str(error)


def _anchored(line: Submission, folder: Path, default_task: str | None) -> Submission:
    task: str | Path | None = line.task or default_task
    if line.task and line.task not in REGIONS:
        is_unknown_name = str(line.task).isidentifier() and not os.path.isfile(folder / line.task)
        task = line.task if is_unknown_name else folder / line.task
    return line.model_copy(update={"candidate": folder / line.candidate, "task": task})


def candidates_in(folder: Path, task: str | None) -> list[Path]:
    """Solutions and source files, less the task and the files that the others import or build."""
    solutions = [path for path in sorted(folder.glob("*.json")) if _is_solution(path)]
    if solutions and (folder / "definition.json").exists():
        return solutions  # The files beside them are their sources, and the reference.
    files = sorted(
        path
        for path in folder.iterdir()
        if path.is_file() and path.suffix in ("", *SUFFIXES) and not path.name.startswith(".")
    )
    if (folder / gpu_mode.FILE).exists():  # The rest are the problem's own.
        return list(filter(_is_submission, files))
    others = {name for path in files for name in helpers_of(path)} | {"__init__.py"}
    task_file = Path(task).resolve() if task else None
    return solutions + [p for p in files if p.name not in others and p.resolve() != task_file]


def _is_submission(path: Path) -> bool:
    try:
        return gpu_mode.is_submission(read_text(path))
    except Unreadable:
        return path.stem.startswith("submission")


def _is_solution(path: Path) -> bool:
    """A broken one counts too, so that its record can say what is wrong."""
    try:
        return '"entry_point"' in read_text(path)
    except Unreadable:
        return path.stem.startswith("solution")
