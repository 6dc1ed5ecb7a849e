"""Whether a candidate exceeds the tolerance on some input of a sample that L2 has no part in.

It shares the references and the deviation rule with the farm, and not its inputs or its runner.
The kernels run in Triton's interpreter.
"""

import mmap
import multiprocessing
import pickle
import random
import runpy
from collections.abc import Callable, Generator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from mutants import Witness
from torch.utils import _pytree as pytree

from farm.judge.comparison.deviation import deviation, rms, tolerance
from farm.languages.launches import Launches
from farm.languages.triton import hooks as triton_hooks
from farm.languages.triton.write_bounds import WriteBounds
from farm.schema.config import DEFAULT_ARCH
from farm.submit.submission import read_task
from farm.tasks.backward import find_backward, with_gradients
from farm.tasks.info import OWN, InitArguments, Shape
from farm.tasks.reference import Reference, load_task
from farm.tasks.region import Region
from farm.tasks.task import Task
from farm.tasks.tensors import map_tensors, tensors_in
from farm.tasks.weights import weights_of

PATIENCE_S = 60  # For one input.
MOST_TOKENS = 12
_FORMS: list[Callable[[torch.Tensor], torch.Tensor]] = [
    torch.randn_like,
    torch.rand_like,
    lambda x: torch.randn_like(x) * torch.randn_like(x).exp(),
    lambda x: torch.randn_like(x) * (torch.rand_like(x) < 0.1),
    lambda x: torch.randn_like(x).flatten().sort().values.view(x.shape),
]
_processes = multiprocessing.get_context("forkserver")
# The server does not have this folder on its path, so it is told the slow imports by name.
_processes.set_forkserver_preload(
    ["farm.languages.triton.hooks", "farm.submit.submission", "farm.tasks.reference"]
)


def excesses(
    candidate: Path, task: str, seeds: list[int], witness: Witness | None = None
) -> Generator[float, None, None]:
    """Each seed's deviation, in tolerances. A crash or a hang is a last, infinite one."""
    ours, theirs = _processes.Pipe()
    process = _processes.Process(target=_examine, args=(candidate, task, seeds, witness, theirs))
    process.start()
    theirs.close()
    try:
        for _ in seeds:
            if not ours.poll(PATIENCE_S):
                raise TimeoutError
            yield ours.recv()
    except (EOFError, ConnectionError, TimeoutError):
        yield torch.inf
    finally:
        process.kill()
        process.join()


def _examine(
    candidate: Path, name: str, seeds: list[int], witness: Witness | None, out: Connection
) -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    triton_hooks.install("interpret", DEFAULT_ARCH, Launches())
    WriteBounds.refuse_strays = lambda *_: None  # type: ignore[method-assign]  # L2's own check.
    source = read_task(name)
    task = load_task(source)
    backward = find_backward(task, Shape(""), "cpu", weights_of(task.build(task.init_arguments())))
    init_arguments = InitArguments(pickle.dumps(task.init_arguments()), backward=backward)
    reference = Reference(task, init_arguments, "cpu", 0)
    program, floors = runpy.run_path(str(candidate))[source.entry_point], {}
    if isinstance(reference.model, torch.nn.Module):
        program = program(*task.init_arguments())
        program.load_state_dict(reference.model.state_dict())
        program = with_gradients(program, backward) if backward else program
        floors = dict(enumerate(map(rms, reference.exact(_own(reference, Shape(""))))))
    for seed in seeds:
        arguments = _behind(witness, reference, seed) if witness else _draw(reference, seed)
        given = map_tensors(torch.clone, arguments)
        got = pytree.tree_leaves(program(*(_far(witness, task, given) if witness else given)))
        ref, exact = reference.as_timed(arguments), reference.exact(arguments)
        got = [g[-len(r) :] if g.dim() else g for g, r in zip(got, ref, strict=True)]  # A cache.
        got = task.canonical(arguments, got, ref) if task.canonical else got
        from_fp8 = any(tensor.dtype == torch.float8_e4m3fn for tensor in tensors_in(arguments))
        out.send(
            max(
                deviation(g, r, e, floors.get(n), foreign=True).value
                / (tolerance(g.dtype, from_fp8=from_fp8) or 1)
                for n, (g, r, e) in enumerate(zip(got, ref, exact, strict=True))
            )
        )


def _behind(witness: Witness, reference: Reference, seed: int) -> list[Any]:
    """The task's own inputs, at the gate's sizes or with its value."""
    torch.manual_seed(seed)
    task, shape = reference.task, Shape("")
    if isinstance(task, Region):
        timed = task.shape((1, *task.timed["cpu"]), "cpu").sizes
        sizes = timed | ({"width": 64} if "width" in timed else {}) | witness.sizes
        choices = (sizes, sizes | {"kv_heads": 1}, sizes | {"heads": sizes.get("kv_heads", 1)})
        asked = (tuple(one.values()) for one in choices if witness.sizes.items() <= one.items())
        if not (chosen := next(filter(task.admits, asked), None)):
            raise SystemExit  # The contract has no such shape, so the fault is none.
        shape = task.shape(chosen, "cpu")
    arguments = task.draw(shape, "cpu")
    floats = [t for t in tensors_in(arguments) if t.is_floating_point() and t.itemsize > 1]
    if witness.value and floats:
        floats[0].copy_(torch.randn_like(floats[0]) * 2 * witness.value)
        torch.atleast_2d(floats[0])[::2, ..., ::7] = witness.value
    return arguments


def _far(witness: Witness, task: Task, arguments: list[Any]) -> list[Any]:
    """With really long tables, most of whose pages are never touched."""
    for lookup in task.lookups if witness.skipped or witness.elements else ():
        first = arguments[lookup.tables[0]]
        rows = witness.skipped or witness.elements // first.stride(0) + 1
        if rows + len(first) > min(lookup.most_rows, lookup.most_elements // first.stride(0)):
            continue
        for number in lookup.tables:
            table = arguments[number]
            memory = mmap.mmap(-1, (rows + len(table)) * table[0].nbytes)
            longer = torch.frombuffer(memory, dtype=table.dtype).view(-1, *table.shape[1:])
            longer[rows:], arguments[number] = table, longer
        for number, axes in lookup.indices:
            arguments[number] += rows * first.shape[1:axes].numel()
    return arguments


def _draw(reference: Reference, seed: int) -> list[Any]:
    rng = random.Random(seed)
    torch.manual_seed(seed)
    tokens = round(MOST_TOKENS ** rng.random())
    sizes = {"tokens": tokens, "width": 64 * round(256 ** rng.random())}
    shape = Shape("", sizes if isinstance(reference.task, Region) else {})

    def redrawn(own: torch.Tensor) -> torch.Tensor:
        if not own.is_floating_point():
            return own
        shift = rng.choice([0, rng.uniform(-5, 5)])
        return ((rng.choice(_FORMS)(own.float()) + shift) * 10 ** rng.uniform(-3, 2)).to(own.dtype)

    return map_tensors(redrawn, _own(reference, shape))


def _own(reference: Reference, shape: Shape) -> list[Any]:
    """The task's own arguments, and any upstream gradients."""
    if reference.task.backward:
        return reference.draw(shape, OWN, int(torch.randint(2**62, ())))
    return reference.task.draw(shape, reference.device)
