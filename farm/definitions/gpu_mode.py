"""GPU MODE's problems: a task.yml that names its Python files, and lists its shapes."""

import os
import re
from pathlib import Path
from typing import Annotated

import yaml
from pydantic import BaseModel, Field, JsonValue, ValidationError

from farm.definitions.schema import MAX_WORKLOADS
from farm.schema.errors import explain
from farm.sources.reading import MAX_BYTES, Unreadable, read_text
from farm.sources.source import Source, imported_modules

FILE, ENTRY_POINT = "task.yml", "custom_kernel"
_DEFINES_ENTRY_POINT = re.compile(rf"^(?:def {ENTRY_POINT}\(|{ENTRY_POINT} *=)", re.MULTILINE)
Arguments = dict[str, JsonValue]  # Of `generate_input`.


class Lists(BaseModel):
    """The text of its task's source. Its Python files are the source's helpers."""

    tests: list[Arguments] = Field(max_length=MAX_WORKLOADS)
    benchmarks: list[Arguments] = Field(min_length=1, max_length=MAX_WORKLOADS)


class _File(BaseModel):
    name: Annotated[str, Field(pattern=r"^\w+\.\w+$")]
    source: str


class _Problem(Lists):
    files: list[_File] = Field(max_length=64)
    multi_gpu: bool = False


def is_submission(text: str) -> bool:
    return bool(_DEFINES_ENTRY_POINT.search(text))


def problem_at(path: Path) -> Path | None:
    """The file of a problem that is named by that, or by its folder."""
    if path.suffix == ".yml":
        return path
    return path / FILE if os.path.isfile(path / FILE) else None


def problem_above(submission: Path) -> Path | None:
    return next(filter(None, map(problem_at, submission.parents)), None)


def read_problem(path: Path) -> tuple[str, Source]:
    """Its name, and its source."""
    text = read_text(path)
    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text)):
            raise ValueError("it has an alias, which can stand for any amount of data")
        problem = _Problem.model_validate(yaml.safe_load(text))
    except ValidationError as error:
        raise Unreadable(f"{path}: {explain(error)}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise Unreadable(f"{path} is not valid YAML: {error}") from None
    if problem.multi_gpu:
        raise Unreadable(f"{path} needs several GPUs, and a candidate is given one")
    modules = {
        file.name.removesuffix(".py"): read_text(path.parent / file.source, may_be_empty=True)
        for file in problem.files
        if file.name.endswith(".py") and file.name not in ("submission.py", "eval.py")
    }
    if "reference" not in modules:
        raise Unreadable(f"{path} has no reference.py among its files")
    if sum(map(len, modules.values())) > MAX_BYTES:
        raise Unreadable(f"{path}'s files are over the limit of 1 MiB")
    lists = problem.model_dump_json(include=set(Lists.model_fields))
    return path.parent.name, Source(text=lists, helpers=dict(sorted(modules.items())))


def with_modules(submission: Source, problem: Source) -> Source:
    """With those of the problem's files that it imports, which would lie beside it there."""
    helpers, pending = dict(submission.helpers), list(submission.python.values())
    while pending:
        for name in problem.helpers.keys() & set(imported_modules(pending.pop())) - helpers.keys():
            helpers[name] = problem.helpers[name]
            pending.append(helpers[name])
    return submission.model_copy(update={"helpers": dict(sorted(helpers.items()))})
