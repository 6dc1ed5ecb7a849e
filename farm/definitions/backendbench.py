"""BackendBench's suites of traced calls, in text or Parquet. Each operator is a task."""

import io
import os
import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from farm.sources.reading import MAX_BYTES, Unreadable, as_text, read_bytes
from farm.sources.source import Source

ENTRY_POINT = "call_operator"
MAX_MIB = 64
STRIDED = (
    "a view with gaps or repeats"  # It travels as (this, its storage, its shape, its strides).
)
_TEXT, _PARQUET = b"Operator: ", b"PAR1"
_IMPLEMENTATION = re.compile(r"^(?:def )?(\w+)_kernel_impl *[(=]", re.MULTILINE)
_RENAMED = {"aten.sum.SymInt": "aten.sum.dim_IntList"}  # Since the traces were made.
_CALLING = """
import torch

def _as_given(value):
    if type(value) is tuple and value[:1] == ({strided!r},):
        return value[1].as_strided(*value[2:])
    return [_as_given(part) for part in value] if type(value) is list else value

def {entry_point}(*given):
    named = {{name: _as_given(value) for name, value in given[-1].items()}}
    result = {function}(*map(_as_given, given[:-1]), **named)
    return [x for x in result if x is not None] if isinstance(result, (tuple, list)) else result
"""


class Calls(BaseModel):
    """The text of its task's source."""

    operator: str  # Such as "aten.add.Tensor".
    calls: list[str]  # As a suite writes them: `((T([8, 64], f16), 2), {})`.


def is_suite(path: Path) -> bool:
    return os.path.isfile(path) and read_bytes(path, len(_TEXT)).startswith((_TEXT, _PARQUET))


def read_operator(path: Path, candidate: str) -> tuple[str, Source]:
    """The name and source of the one that a candidate's text implements, or else the only one."""
    if len(data := read_bytes(path, MAX_MIB * 2**20 + 1)) > MAX_MIB * 2**20:
        raise Unreadable(f"{path} is over the limit of {MAX_MIB} MiB")
    suite: dict[str, set[str]] = {}
    for operator, call in (_rows if data.startswith(_PARQUET) else _lines)(data, path):
        suite.setdefault(_RENAMED.get(operator, operator), set()).add(call)
    implemented = _IMPLEMENTATION.findall(candidate)
    named = [operator for operator in suite if _stem(operator) in implemented] or list(suite)
    if len(named) != 1:
        raise Unreadable(
            f"{path.name} has {len(suite)} operators, and the candidate must implement one of "
            f"them, as `{_stem(next(iter(suite), 'aten.relu.default'))}_kernel_impl` would"
        )
    if sum(map(len, calls := sorted(suite[operator := named[0]]))) > MAX_BYTES:
        raise Unreadable(f"the calls of {operator} are over the limit of 1 MiB")
    return operator, Source(text=Calls(operator=operator, calls=calls).model_dump_json())


def as_candidate(implementation: Source, task: Source) -> Source:
    operator = Calls.model_validate_json(task.text).operator
    text = implementation.text + calling(f"{_stem(operator)}_kernel_impl")
    return implementation.model_copy(update={"text": text})


def calling(function: str) -> str:
    """Defines the entry point, whose last argument holds those that have names."""
    return _CALLING.format(strided=STRIDED, entry_point=ENTRY_POINT, function=function)


def _stem(operator: str) -> str:
    return operator.removeprefix("aten.").replace(".", "__")


def _lines(data: bytes, path: Path) -> Iterator[tuple[str, str]]:
    operator = ""
    for number, line in enumerate(as_text(data, str(path)).split("\n"), start=1):
        if found := re.fullmatch(r"Operator: (\w+\.\w+\.\w+)\s*", line, re.ASCII):
            operator = found[1]
        elif found := re.fullmatch(r"cnt: \d+, (.+)", line):
            yield operator, found[1]
        elif line.strip():
            raise Unreadable(f"{path.name}, line {number}: it is neither an operator nor a call")


def _rows(data: bytes, path: Path) -> Iterator[tuple[str, str]]:
    try:
        from pyarrow import parquet

        columns = ["op_name", "args", "included_in_benchmark"]
        rows = parquet.read_table(io.BytesIO(data), columns=columns).to_pylist()
    except (ImportError, OSError, ValueError) as error:
        raise Unreadable(f"cannot read {path} as BackendBench's Parquet: {error}") from None
    return ((str(row["op_name"]), str(row["args"])) for row in rows if row[columns[-1]])
