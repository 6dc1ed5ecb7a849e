"""A solution as a candidate: its files as they are, and a `run` that calls its entry point."""

import re
from pathlib import Path, PurePosixPath
from typing import Self

from pydantic import BaseModel, Field, field_validator, model_validator

from farm.definitions import builds
from farm.definitions.schema import Problem
from farm.schema.errors import incomplete
from farm.sources.reading import MAX_BYTES, Unreadable, read_text
from farm.sources.source import FOLDER, TARGET, Source

_PYTHON = {"python", "pytorch", "triton", "tilelang", "cute_dsl", "cutile"}
_MAX_PATH_BYTES = 200

_IMPORTED = """import sys
from importlib import import_module
from pathlib import Path
sys.path.append(str(Path(__file__).with_name({folder!r})))
solution = import_module({module!r}).{function}
"""
_RETURNING = """
def run(*inputs):
    result = solution(*inputs)
    return [result[name] for name in {names!r}] if isinstance(result, dict) else result
"""
_FILLING = """import torch
OUTPUTS = {outputs!r}
def run(*inputs):
    tensors = [value for value in inputs if torch.is_tensor(value)]
    outputs = [
        torch.{allocate}(shape, dtype=getattr(torch, dtype), device=tensors[0].device)
        for shape, dtype in OUTPUTS[tuple(tuple(tensor.shape) for tensor in tensors)]
    ]
    solution(*inputs, *outputs)
    return outputs
"""


class _File(BaseModel):
    path: str
    content: str | None = None  # SOL-ExecBench then reads it from beside the solution.

    @field_validator("path")
    @classmethod
    def _is_inside(cls, text: str) -> str:
        path = PurePosixPath(text)
        if path.is_absolute() or ".." in path.parts or not (path.parts and text.isprintable()):
            raise ValueError("must be a relative path inside the solution")
        if len(text.encode()) > _MAX_PATH_BYTES:
            raise ValueError(f"is over the limit of {_MAX_PATH_BYTES} bytes")
        return str(path)


class _Spec(BaseModel):
    language: str | None = None  # FlashInfer-Bench's word,
    languages: list[str] = []  # and SOL-ExecBench's.
    entry_point: str = Field(pattern=r"^[^:]+::[A-Za-z_][A-Za-z0-9_]*$")
    destination_passing_style: bool = True
    target_hardware: list[str] = []
    binding: str | None = None
    compile_options: builds.CompileOptions | None = None


class Solution(BaseModel):
    name: str = Field(min_length=1, max_length=1000)
    definition: str
    spec: _Spec
    sources: list[_File] = Field(min_length=1, max_length=256)

    @property
    def _entry(self) -> tuple[PurePosixPath, str]:
        file, function = self.spec.entry_point.split("::")
        return PurePosixPath(file), function

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        paths = {PurePosixPath(file.path) for file in self.sources}
        if self._entry[0] not in paths:
            raise ValueError(f"the entry point's file, {self._entry[0]}, is not among the sources")
        if len(paths) < len(self.sources) or any(paths & set(path.parents) for path in paths):
            raise ValueError("two sources have one path")
        if not (self.spec.language or self.spec.languages):
            raise ValueError("its spec names no language")
        return self

    def as_candidate(self, problem: Problem, path: Path | None) -> Source:
        files = {file.path: _content(file, path) for file in self.sources}
        if sum(map(len, files.values())) > MAX_BYTES:
            raise Unreadable("the solution's sources are over the limit of 1 MiB")
        if self.spec.destination_passing_style:
            # SOL-ExecBench's solutions may count on outputs that start as zeros.
            run = _filling(problem, "zeros" if self.spec.languages else "empty")
        else:
            run = returning(problem)
        stored = {f"{FOLDER}/{name}": text for name, text in sorted(files.items())}
        # SOL-ExecBench's only other target, LOCAL, is whatever GPU there is.
        if self.spec.languages and {name.upper() for name in self.spec.target_hardware} == {"B200"}:
            stored[TARGET] = "sm_100"
        return Source(text=self._loading(files) + run, files=stored)

    def _loading(self, files: dict[str, str]) -> str:
        (file, function), spec = self._entry, self.spec
        languages = set(spec.languages or [str(spec.language)])
        if languages <= _PYTHON:
            module = ".".join([FOLDER, *file.with_suffix("").parts])
            return _IMPORTED.format(folder=FOLDER, module=module, function=function)
        if unknown := languages - _PYTHON - builds.LANGUAGES.keys():
            raise incomplete(f"the farm cannot build solutions in {min(unknown)}")
        binding = spec.binding or ("torch" if spec.languages else "tvm-ffi")
        return builds.loading(files, function, languages - _PYTHON, binding, spec.compile_options)


def returning(problem: Problem) -> str:
    """A `run` that gives the outputs of `solution` in the definition's order."""
    return _RETURNING.format(names=list(problem.definition.outputs))


def _filling(problem: Problem, allocate: str) -> str:
    definition = problem.definition
    outputs: dict[object, object] = {}
    for sizes in map(definition.sizes, problem.workloads):
        given = [t.dimensions(sizes) for t in definition.inputs.values() if t.shape is not None]
        wanted = [(t.dimensions(sizes), t.dtype) for t in definition.outputs.values()]
        if outputs.setdefault(tuple(given), wanted) != wanted:
            raise incomplete(
                "the farm passes destinations only where the inputs' shapes decide the outputs'"
            )
    return _FILLING.format(outputs=outputs, allocate=allocate)


def _content(file: _File, solution: Path | None) -> str:
    if file.content is not None:
        return re.sub(r"\r\n?", "\n", file.content.removeprefix("\ufeff"))
    if not solution:
        raise Unreadable(f"the solution's {file.path} has no content")
    return read_text(solution.parent / file.path, may_be_empty=True)
