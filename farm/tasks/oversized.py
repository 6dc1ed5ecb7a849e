"""How a region's rows are repeated, for a deep check, until their offsets need 64 bits."""

import math
from typing import NamedTuple

from farm.tasks.info import Case, TaskInfo, TensorSpec


class Oversized(NamedTuple):
    case: Case
    times: int  # That its rows are repeated.
    nbytes: int


def find_oversized(task_info: TaskInfo) -> Oversized | None:
    """From the case whose inputs and outputs both have the widest rows."""
    if task_info.imported or task_info.in_place or task_info.mutates_inputs or task_info.decodes:
        return None
    cases = [case for case in task_info.cases if _has_plain_rows(case, task_info)]
    timed = (enumerate(case.inputs) for case in task_info.cases if case.shape.timed)
    others = {tuple(s for n, s in specs if n not in task_info.domain.by_token) for specs in timed}
    if not cases or len(others) > 1:  # Some would have to grow in another way than by rows.
        return None
    case = max(cases, key=lambda one: (_row_sizes(one)[0], _tokens(one)))
    narrower, wider = _row_sizes(case)
    copies = case.shape.sizes.get("top_k", 1)  # Of each row, among the experts.
    times = 2**31 // (max(narrower, wider // 2) * copies * _tokens(case)) + 2
    nbytes = sum(spec.nbytes for spec in _by_token(case, case.inputs + case.outputs))
    return Oversized(case, times, nbytes * copies * times)


def oversized_bytes(task_info: TaskInfo) -> int:
    return found.nbytes if (found := find_oversized(task_info)) else 0


def _has_plain_rows(case: Case, task_info: TaskInfo) -> bool:
    """Every output has a row for each token, and no weight happens to have as many."""
    inputs, outputs = _by_token(case, case.inputs), _by_token(case, case.outputs)
    return 0 < len(inputs) == len(task_info.domain.by_token) and outputs == case.outputs


def _row_sizes(case: Case) -> list[int]:
    sides = _by_token(case, case.inputs), case.outputs
    return sorted(max(math.prod(spec.shape[1:]) for spec in side) for side in sides)


def _by_token(case: Case, specs: list[TensorSpec]) -> list[TensorSpec]:
    return [spec for spec in specs if spec.shape[:1] == (_tokens(case),)]


def _tokens(case: Case) -> int:
    return case.shape.sizes["tokens"]
