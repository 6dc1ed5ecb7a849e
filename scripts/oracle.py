"""Whether a candidate exceeds the tolerance on some input of a sample that L2 has no part in.

It shares the references and the deviation rule with the farm, and not its inputs or its runner.
"""

import multiprocessing
import pickle
import random
import runpy
from collections.abc import Callable, Generator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from farm.judge.comparison.deviation import deviation, rms, tolerance
from farm.languages.launches import Launches
from farm.languages.triton import hooks as triton_hooks
from farm.languages.triton.write_bounds import WriteBounds
from farm.schema.config import DEFAULT_ARCH, Device
from farm.submit.submission import read_task
from farm.tasks.info import InitArguments, Shape
from farm.tasks.reference import Reference, load_task
from farm.tasks.tensors import map_tensors

PATIENCE_S = 60  # For one input.
MOST_TOKENS = {"cpu": 12, "cuda": 3000}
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
    candidate: Path, task: str, device: Device, seeds: list[int]
) -> Generator[float, None, None]:
    """Each seed's deviation, in tolerances. A crash or a hang is a last, infinite one."""
    ours, theirs = _processes.Pipe()
    process = _processes.Process(target=_examine, args=(candidate, task, device, seeds, theirs))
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


def _examine(candidate: Path, name: str, device: Device, seeds: list[int], out: Connection) -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    if device == "cpu":
        triton_hooks.install("interpret", DEFAULT_ARCH, Launches())
        WriteBounds.refuse_strays = lambda *_: None  # type: ignore[method-assign]  # L2's own check.
    source = read_task(name)
    task = load_task(source)
    reference = Reference(task, InitArguments(pickle.dumps(task.init_arguments())), device, 0)
    program, floor = runpy.run_path(str(candidate))[source.entry_point], None
    if isinstance(reference.model, torch.nn.Module):
        program = program(*task.init_arguments()).to(device)
        program.load_state_dict(reference.model.state_dict())
        floor = rms(reference.exact(task.draw(Shape(""), device))[0])
    for seed in seeds:
        arguments = _draw(reference, seed)
        got = pytree.tree_leaves(program(*map_tensors(torch.clone, arguments)))
        outputs = zip(got, reference.as_timed(arguments), reference.exact(arguments), strict=True)
        out.send(
            max(
                deviation(g, r, e, floor, foreign=True).value / tolerance(g.dtype)
                for g, r, e in outputs
            )
        )


def _draw(reference: Reference, seed: int) -> list[Any]:
    rng = random.Random(seed)
    torch.manual_seed(seed)
    tokens = round(MOST_TOKENS[reference.device] ** rng.random())
    shape = Shape("", {"tokens": tokens, "width": 64 * round(256 ** rng.random())})

    def redrawn(own: torch.Tensor) -> torch.Tensor:
        if not own.is_floating_point():
            return own
        shift = rng.choice([0, rng.uniform(-5, 5)])
        return ((rng.choice(_FORMS)(own.float()) + shift) * 10 ** rng.uniform(-3, 2)).to(own.dtype)

    return map_tensors(redrawn, reference.task.draw(shape, reference.device))
