"""Runs the kernel on the inputs that the prover expects it to get wrong. L2's rule judges them."""

import itertools
from functools import partial
from typing import Any

import torch

from farm.checks.deep.findings import Finding, new_session, reporting_findings
from farm.judge.comparison.output_checker import breach
from farm.judge.job import Job
from farm.schema.proofs import Witness, number
from farm.schema.results import DeepResult
from farm.tasks.info import OWN, Case
from farm.tasks.inputs.families import changed
from farm.tasks.inputs.rare import THOUSANDS
from farm.tasks.reference import Reference
from farm.tasks.tensors import computable, map_tensors, tensors_in

ORDINARY = 300  # The largest values of the general families.


def check_witnesses(job: Job) -> DeepResult:
    assert job.proof
    with reporting_findings(result := DeepResult()), new_session(job) as (session, cases):
        budget, by_label = job.budget("L2"), {case.shape.label: case for case in cases}
        for witness in job.proof.witnesses:
            if not (case := by_label.get(witness.shape)) or not _is_in_domain(job, witness):
                continue
            with session.shared_gpu(long=True):
                arguments = _applied(witness, case, session.checker.draw(case, OWN))
                if not _is_fair(session.checker.reference, arguments):
                    continue
                answer = session.candidate.call(case, arguments, budget)
                session.uses_tf32 |= any(kernel.uses_tf32 for kernel in answer.reply.kernels)
                family = THOUSANDS if witness.size > ORDINARY else OWN  # Its rule allows more.
                comparison = session.compare(case, family, arguments, answer.outputs, witness.size)
            result.ran.append(words := _described(witness, case))
            if breach([comparison], job.options.profile.l2_inputs):
                wrong = f"wrong at {witness.shape}, on the task's own inputs with {words}"
                raise Finding("numerical", f"{wrong}: {comparison.detail}\n{job.proof.reason}")
    return result


def _is_in_domain(job: Job, witness: Witness) -> bool:
    """A task that leaves out a family of inputs is not asked for values of that kind."""
    if witness.elements:
        family = "outliers"
    elif witness.centre:
        family = "plus 5" if witness.centre > 0 else "minus 10"
    else:
        family = "times 30" if witness.scale > 1 else "times 1e-3"
    may_be_so_large = witness.size <= ORDINARY or THOUSANDS in job.task_info.domain.families
    return may_be_so_large and family in job.task_info.families


def _is_fair(reference: Reference, arguments: list[Any]) -> bool:
    """Every value fits its format, and the reference has an answer on which kernels must agree."""
    return (
        all(computable(tensor).float().isfinite().all() for tensor in tensors_in(arguments))
        and not any(output.float().isnan().any() for output in reference.as_timed(arguments))
        and reference.is_tame(arguments)
    )


def _applied(witness: Witness, case: Case, arguments: list[Any]) -> list[Any]:
    numbers = itertools.count()

    def apply(tensor: torch.Tensor, is_kept: bool) -> torch.Tensor:
        own = next(numbers)

        def change(values: torch.Tensor) -> torch.Tensor:
            values = values * witness.scale + witness.centre
            for element in witness.elements:
                if element.input == own:
                    values[_coordinates(case, own, element.address)] = element.value
            return values

        return tensor if is_kept else changed(tensor, change)

    return [
        map_tensors(partial(apply, is_kept=n in case.shape.kept), argument)
        for n, argument in enumerate(arguments)
    ]


def _coordinates(case: Case, tensor: int, address: int) -> tuple[int, ...]:
    spec = case.inputs[tensor]
    where = [0] * len(spec.shape)
    for axis in sorted(range(len(where)), key=lambda axis: -spec.stride[axis]):
        if spec.shape[axis] > 1:
            where[axis], address = divmod(address, spec.stride[axis])
    return tuple(i % size for i, size in zip(where, spec.shape, strict=True))


def _described(witness: Witness, case: Case) -> str:
    if witness.centre:
        return f"{number(witness.centre)} added to each value"
    planted = (
        f"input {one.input} at {list(_coordinates(case, one.input, one.address))} set to "
        f"{number(one.value)}"
        for one in witness.elements
    )
    return ", ".join(planted) or f"each value times {number(witness.scale)}"
