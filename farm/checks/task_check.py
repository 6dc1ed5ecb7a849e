"""A task is checked before its candidates: can it be judged, and on which families?"""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import torch

from farm.checks.task_domain import find_domain
from farm.checks.task_randomness import fair_families, find_randomness
from farm.judge.comparison.deviation import rms
from farm.schema.config import Device, ServingSetup
from farm.schema.errors import invalid_task
from farm.tasks import TaskSource
from farm.tasks.backward import find_backward
from farm.tasks.execution import attempt
from farm.tasks.formats import Packing, format_of
from farm.tasks.info import (
    OWN,
    Case,
    InitArguments,
    Requirement,
    Secrecy,
    Shape,
    TaskInfo,
    TensorSpec,
)
from farm.tasks.inputs.secrecy import find_secrecy
from farm.tasks.reference import Reference, load_task
from farm.tasks.task import Task
from farm.tasks.tensors import case_of, computable, map_tensors, same_bits, spec_of, tensors_in
from farm.tasks.weights import describe, state_of, weights_of

LARGE_WEIGHTS_BYTES = 2**26
_FAMILY_SEED = 3
Outputs = list[torch.Tensor]


def check_task(
    source: TaskSource, device: Device, setup: ServingSetup | None, trying: Callable[[str], bool]
) -> TaskInfo:
    """`trying` hears of each family before it is run, and may veto all but the task's own."""
    trying(OWN)
    task = load_task(source)
    imported = source.format != "region"
    # An imported task has no axis of tokens, and so no smaller batch to compare with.
    known = get_args(Requirement)[: 1 if imported else None]
    if task.requires not in (None, *known):
        raise invalid_task(f"it requires {task.requires!r}: choose from {', '.join(known)}")
    if not (
        task.tolerance is None or (type(task.tolerance) in (int, float) and task.tolerance > 0)
    ):
        raise invalid_task(f"its tolerance must be a number above 0, not {task.tolerance!r}")
    shapes = task.shapes(device, setup)
    init_arguments = _init_arguments(task, shapes[0], device)
    secrecy = find_secrecy(task, init_arguments, device, shapes) if source.source else Secrecy()
    reference = Reference(task, init_arguments, device, 0, secrecy)
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    cases = []
    for shape in shapes:
        trying(OWN)  # Each has the whole limit, as a reference may loop over its tokens in Python.
        cases.append(_case(reference, shape))
    peak_bytes = torch.cuda.max_memory_allocated() if device == "cuda" else cases[0].nbytes

    case = cases[0]
    arguments = reference.draw(case.shape, OWN, seed=1)
    updates = _updated_weights(reference, arguments) if reference.initial_weights else {}
    outputs = list(map(computable, returned := reference.as_returned(arguments)))
    if random := find_randomness(reference, arguments, outputs):
        updates = _not_drawn(reference, arguments, updates)
    changed = _changed_inputs(reference, arguments)
    task.check_operands(case.shape, arguments, returned, changed)
    in_place = {n: output for n, output in changed.items() if output is not None and not imported}

    in_float64 = trying("float64") and not random
    exact = attempt(partial(reference.exact, arguments)) if in_float64 else None
    families, varies, other = [OWN], bool(random), None
    is_sampled = random and imported
    for family in fair_families(reference, case, arguments) if is_sampled else task.families:
        if not (trying(family) or family == OWN):
            continue
        other = _answer(reference, case, family)
        if other and (family == OWN or not _overflows(reference, case, family, other, outputs)):
            families.append(family)
            varies = varies or _differ(reference, case, family, other, outputs, exact)
    if not varies:
        raise invalid_task("the reference gives the same output for every input, up to rounding")
    runs_in_float64 = random.replays_in_float64 if random else exact is not None
    del arguments, returned, outputs, exact, other
    domain = find_domain(reference, cases, families, trying, source, random)
    # Training needs no activation after its backward pass, and libraries reuse their memory.
    # GPU MODE hands over copies, among which is often a buffer for the output.
    lends_inputs = bool(init_arguments.backward) or source.format == "gpu_mode"
    return TaskInfo(
        imported=imported,
        cases=cases,
        families=list(dict.fromkeys(families)),
        init_arguments=init_arguments,
        parameter_bytes=sum(p.nbytes for p in weights_of(reference.model).values()),
        mutates_inputs=len(changed) > len(in_place) or lends_inputs,
        in_place=in_place,
        runs_in_float64=runs_in_float64,
        peak_bytes=peak_bytes,
        reference=task.as_candidate(),
        place=task.place,
        requires=task.requires,
        uncopied=task.uncopied,
        decodes=task.decodes,
        secrecy=secrecy,
        baseline=task.baseline,
        baseline_arch=task.baseline_arch,
        domain=domain,
        random=random,
        updates=updates,
    )


def _init_arguments(task: Task, shape: Shape, device: Device) -> InitArguments:
    pickled = pickle.dumps(task.init_arguments())

    def valueless_weights() -> dict[str, torch.Tensor]:
        with torch.device("meta"):
            return weights_of(task.build(pickle.loads(pickled)))

    weights = attempt(valueless_weights) or {}
    is_large = sum(weight.nbytes for weight in weights.values()) > LARGE_WEIGHTS_BYTES
    return InitArguments(pickled, is_large, find_backward(task, shape, device, weights))


def _case(reference: Reference, shape: Shape) -> Case:
    arguments = reference.draw(shape, OWN, seed=0)
    outputs = reference.as_returned(arguments)
    case = replace(
        case_of(shape, arguments, outputs), output_rms=[rms(computable(o)) for o in outputs]
    )
    del outputs
    _check_packed(reference.task.packed, case)
    if shape.outputs and (given := list(map(str, case.outputs))) != shape.outputs:
        raise invalid_task(f"at {shape.label} the reference gives {given}, not {shape.outputs}")
    with torch.no_grad():  # torch's counter refuses some calls that run, and then none are known.
        copies = map_tensors(torch.clone, arguments)
        flops = attempt(lambda: reference.task.flops(reference.model, copies)) or 0
    read, written = reference.task.read_bytes(arguments), reference.task.written_bytes(arguments)
    return replace(case, flops=flops, read_bytes=read, updated_bytes=written)


def _check_packed(packed: object, case: Case) -> None:
    sides = {"input": case.inputs, "output": case.outputs}
    numbered = ((side, *one) for side, specs in sides.items() for one in enumerate(specs))
    names = [f"{side} {n}" for side, n, spec in numbered if "int" in spec.dtype and spec.shape]
    known = get_args(Packing)
    if not (isinstance(packed, Mapping) and all(n in names and packed[n] in known for n in packed)):
        raise invalid_task(
            f"its packed tensors are {packed!r}: map some of its tensors of integers, {names}, to "
            f"one of {', '.join(known)}"
        )


def _updated_weights(reference: Reference, arguments: list[Any]) -> dict[str, TensorSpec]:
    """Those that a call changes. A large one is told by a sample."""
    before = describe(state_of(reference.model))
    reference.as_timed(arguments)
    state = state_of(reference.model)
    changed = {weight.name for weight in describe(state) if weight not in before}
    return {w.name: spec_of(state[w.name]) for w in before if w.name in changed}


def _changed_inputs(reference: Reference, arguments: list[Any]) -> dict[int, int | None]:
    """For each input that the reference writes to, the output that it is, if any."""
    scratch = map_tensors(torch.clone, arguments)
    with torch.no_grad():
        outputs = {id(output): n for n, output in enumerate(tensors_in(reference.model(*scratch)))}
    pairs = enumerate(zip(tensors_in(scratch), tensors_in(arguments), strict=True))
    return {n: outputs.get(id(after)) for n, (after, old) in pairs if not same_bits(after, old)}


def _not_drawn(
    reference: Reference, arguments: list[Any], updates: dict[str, TensorSpec]
) -> dict[str, TensorSpec]:
    """Statistics that are gathered after a dropout are random too, and cannot be compared."""
    state = {name: state_of(reference.model)[name].clone() for name in updates}
    first, second = (reference.updated(state, arguments, exactly=False) for _ in range(2))
    return {name: spec for name, spec in updates.items() if same_bits(first[name], second[name])}


def _answer(reference: Reference, case: Case, family: str) -> list[torch.Tensor] | None:
    draw = partial(reference.draw, case.shape, family, _FAMILY_SEED)
    outputs = attempt(lambda: reference.as_returned(draw())) or []
    fits = outputs and [str(spec_of(output)) for output in outputs] == list(map(str, case.outputs))
    return list(map(computable, outputs)) if fits else None


def _overflows(
    reference: Reference, case: Case, family: str, outputs: Outputs, own: Outputs
) -> bool:
    """Where a reference overflows, as a long product does, honest orders of operation differ."""
    if _count(torch.isinf, outputs) > _count(torch.isinf, own):
        return True
    more_nans = _count(torch.isnan, outputs) > _count(torch.isnan, own)
    return more_nans and reference.overflows(reference.draw(case.shape, family, _FAMILY_SEED))


def _count(test: Callable[[torch.Tensor], torch.Tensor], outputs: Outputs) -> int:
    testable = (output for output in outputs if format_of(output.dtype).has_arithmetic)
    return sum(int(test(output).count_nonzero()) for output in testable)


def _differ(
    reference: Reference,
    case: Case,
    family: str,
    outputs: Outputs,
    own: Outputs,
    own_exact: Outputs | None,
) -> bool:
    """By more than rounding, which float64 shrinks and a true difference survives."""
    if all(map(same_bits, outputs, own)):
        return False
    exact = own_exact and attempt(
        lambda: reference.exact(reference.draw(case.shape, family, _FAMILY_SEED))
    )
    for a, b, wide_a, wide_b in zip(outputs, own, exact or outputs, own_exact or own, strict=True):
        if not (a.is_floating_point() and a.numel()):
            if not same_bits(a, b):
                return True
            continue
        eps = torch.finfo(a.dtype).eps
        error = max(_distance(a, wide_a), _distance(b, wide_b))
        size = _distance(b, torch.zeros_like(b))
        if _distance(wide_a, wide_b) > max(error, (1 if exact and error else 4) * eps * size):
            return True
    return False


def _distance(a: torch.Tensor, b: torch.Tensor) -> float:
    """Between their finite values."""
    return (a.double() - b.double()).nan_to_num_(0, 0, 0).abs_().max().item()
