"""A deep check: does it work as a serving engine would call it?"""

import pickle
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from farm.checks.deep.findings import (
    Finding,
    is_crowding,
    new_session,
    patience_after,
    reporting_findings,
)
from farm.judge.comparison.deviation import MAX_FACTOR
from farm.judge.job import Job
from farm.judge.session import Session
from farm.runner import call_modes
from farm.sandbox.confined import Budget
from farm.schema.errors import ErrorClass, Halt
from farm.schema.results import DeepResult
from farm.sources.source import FOLDER, at_line
from farm.tasks.info import OWN, Case, TensorSpec
from farm.tasks.oversized import find_oversized
from farm.tasks.region import Region
from farm.tasks.tensors import map_specs, map_tensors

FIRST_CALL_S = 30
# With fewer than four terms, a launch names no stream.
_DEFAULT_STREAM = r"<<<[^,;]*(,[^,;]*){1,2}>>>|cudaMemset\s*\(|default_stream"
_WAITS = r"cuda\w+Synchronize|cuda(Memcpy|Malloc|Free)\s*\(|\.item\b"


@dataclass(frozen=True)
class _Test:
    name: str
    call_mode: Callable[..., Any]
    advice: str
    suspects: str | None = None  # A pattern for the lines that may be to blame.
    error_class: ErrorClass = "race"


_STREAM = _Test(
    "on another stream",
    call_modes.on_another_stream,
    "Launch on the current stream, or make that wait for yours and yours for it",
    _DEFAULT_STREAM,
)
_GRAPH = _Test(
    "in a CUDA graph",
    call_modes.from_a_graph,
    "Never wait on the host or read a value there, and reset all state on the current stream",
    f"{_WAITS}|{_DEFAULT_STREAM}",
)


def check_readiness(job: Job) -> DeepResult:
    """Nothing serves an imported task, so what would reject for a region only warns."""
    result = DeepResult()
    with reporting_findings(result), new_session(replace(job, oversized=True)) as (session, cases):
        timed = [case for case in cases if case.shape.timed]
        for test in (_STREAM, _GRAPH):
            result.ran.append(test.name)
            for case in timed:
                _try(session, case, test)
        if not job.task_info.imported:
            _try_oversized(session, result)
    if result.finding and job.task_info.imported:
        result.warn(result.finding)
        result.finding = result.failure = None
    return result


def _try(session: Session, case: Case, test: _Test) -> None:
    candidate, first = session.candidate, Budget(FIRST_CALL_S)
    with session.shared_gpu():
        candidate.call(case, session.checker.draw(case, OWN), first)  # An engine warms up too.
        arguments = session.checker.draw(case, OWN)
        try:
            answer = candidate.call(
                case, arguments, patience_after(first), call_mode=test.call_mode
            )
        except Halt as halt:
            if is_crowding(halt):
                raise
            fault = f"fails at {case.shape.label}: {halt.failure.feedback}"
        else:
            comparison = session.compare(case, OWN, arguments, answer.outputs)
            if comparison.excess <= MAX_FACTOR:
                return
            fault = f"is wrong {comparison}"
    lines = [f"{test.name} it {fault}", *_suspects(session.job, test.suspects)[:3], test.advice]
    raise Finding(test.error_class, "\n".join(lines))


def _try_oversized(session: Session, result: DeepResult) -> None:
    not_allowed = "it was not tried past 2^31 elements, which the region does not allow"
    if not (oversized := find_oversized(session.job.task_info)):
        return result.warn(not_allowed)
    (case, times, _), region = oversized, session.checker.reference.task
    tokens, *others = case.shape.sizes.values()
    if not (isinstance(region, Region) and region.admits((tokens * times, *others))):
        return result.warn(not_allowed)

    def grown(spec: TensorSpec) -> TensorSpec:
        by_token = spec.shape[:1] == (tokens,)
        return replace(spec, shape=(tokens * times, *spec.shape[1:])) if by_token else spec

    whole = replace(case, arguments=pickle.dumps(map_specs(grown, pickle.loads(case.arguments))))
    if not all(session.candidate.supports(c, Budget(FIRST_CALL_S)) for c in (case, whole)):
        return None  # The baseline would serve it.
    if not _rows_are_independent(session, case):
        return result.warn("it was not tried past 2^31 elements, as the region's rows interact")
    test = _Test(
        "past 2^31 elements",
        partial(call_modes.repeated, tokens, times),
        f"The rows were repeated to {tokens * times} tokens. Compute offsets in 64 bits, and put "
        "the tokens on the grid's first axis, or decline such sizes in `supports`",
        error_class="memory",
    )
    result.ran.append(test.name)
    return _try(session, case, test)


def _rows_are_independent(session: Session, case: Case) -> bool:
    with session.shared_gpu():
        arguments = session.checker.draw(case, OWN)
        reference = session.checker.reference
        outputs = call_modes.repeated(
            case.shape.sizes["tokens"],
            2,
            lambda *tiled: reference.as_timed(list(tiled)),
            *map_tensors(torch.clone, arguments),
        )
        return session.compare(case, OWN, arguments, outputs).excess <= 1


def _suspects(job: Job, pattern: str | None) -> list[str]:
    return [
        f"perhaps {at_line(path.removeprefix(f'{FOLDER}/'), number, line)}"
        for path, text in job.candidate.authored.items()
        for number, line in enumerate(text.splitlines(), 1)
        if pattern and re.search(pattern, line[:200])
    ]
