"""The prover's side of its runner. No candidate's code runs here: its plans come as data."""

import traceback
from functools import partial

from farm.plans.plan import Unplannable
from farm.plans.recorder import Recorder, Valueless
from farm.proofs.prover import Problem, prove
from farm.runner.proof_protocol import Prove
from farm.schema.errors import shorten
from farm.schema.proofs import Finding
from farm.tasks.formats import format_of
from farm.tasks.info import Case
from farm.tasks.reference import load_task
from farm.tasks.region import Region
from farm.tasks.task import Task
from farm.tasks.tensors import tensors_in
from farm.tasks.weights import construct

MAX_DRAWN_BYTES = 2**28


def answer(request: Prove) -> Finding:
    """Nothing that goes wrong here says anything of the candidate."""
    try:
        return prove(_problem(request))
    except Unplannable as error:
        return Finding(reasons=[f"the reference has no plan: {error}"])
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        return Finding(reasons=[shorten(f"the prover failed: {type(error).__name__}: {error}")])


def _problem(request: Prove) -> Problem:
    subject, case = request.subject, request.subject.case
    task, init = load_task(request.task), subject.init_arguments
    model = Valueless(
        partial(construct, lambda *given: task.build(list(given)), init, subject.seed), init
    )
    recorder = Recorder(case.arguments, subject.tokens)
    is_kept = [
        n in case.shape.kept for n, x in enumerate(recorder.arguments) for _ in tensors_in(x)
    ]
    floats = {n for n, spec in enumerate(case.inputs) if format_of(spec.dtype).is_float}
    return Problem(
        label=case.shape.label,
        reference=recorder.record(model),
        plans=request.plans,
        ranges=_ranges(task, case),
        varied=frozenset(n for n in floats if not is_kept[n]),
        seconds=request.seconds,
    )


def _ranges(task: Task, case: Case) -> dict[int, tuple[int, int]]:
    """Of each input of integers: as a region declares it, or else as the task draws it."""
    declared = enumerate(task.inputs.values() if isinstance(task, Region) else [])
    ranges = {n: operand.range_at(case.shape.sizes) for n, operand in declared if operand.values}
    integers = {n for n, spec in enumerate(case.inputs) if "int" in spec.dtype}
    if missing := integers - ranges.keys():
        if case.nbytes > MAX_DRAWN_BYTES:
            raise Unplannable("its inputs of integers have no declared range")
        drawn = tensors_in(task.draw(case.shape, "cpu"))
        ranges |= {n: (int(drawn[n].min()), int(drawn[n].max())) for n in missing}
    return ranges
