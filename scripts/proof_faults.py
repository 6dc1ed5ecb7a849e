"""Whether the prover ever proves a wrong kernel, and whether its witnesses reject rare faults.

    python scripts/proof_faults.py mutants [--count N]
    python scripts/proof_faults.py rare [--count N]

Neither needs a GPU: Triton's interpreter runs the kernels. A sample is seeded.
"""

import argparse
import itertools
import random
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from mutants import mutants, report
from mutation import HONEST, ROOT

from farm import Submission
from farm.checks.deep.findings import new_session
from farm.checks.judge import Judge
from farm.checks.proof.check import check_proof
from farm.checks.proof.witness import check_witnesses
from farm.host import hardware
from farm.judge.job import Job
from farm.sandbox.device_context import DeviceContext, DeviceContextOwner
from farm.schema.config_files import load_options
from farm.schema.errors import Halt
from farm.submit.submission import prepare
from farm.tasks.info import OWN, TaskInfo

ROUNDING = 2e-5  # More than float32 sums in another order differ by.
PROVABLE = {path: str(path) for path in sorted((ROOT / "tests/provable").glob("*.py"))}
TASK = """import torch

class Model(torch.nn.Module):
    def forward(self, x, y):
        return {reference}

def get_inputs():
    return [torch.randn(4, 200), torch.randn(4, 200)]

def get_init_inputs():
    return []
"""
KERNEL = """import torch
import triton
import triton.language as tl

@triton.jit
def kernel(x_ptr, y_ptr, out_ptr):
    row, columns = tl.program_id(0), tl.arange(0, 256)
    x = tl.load(x_ptr + row * 200 + columns, columns < 200, other=0.0)
    y = tl.load(y_ptr + row * 200 + columns, columns < 200, other=0.0)
    out = {output}
    out = tl.where({trigger}, out * 0.5 - 1, out)
    tl.store(out_ptr + row * 200 + columns, out, columns < 200)

class ModelNew(torch.nn.Module):
    def forward(self, x, y):
        out = torch.empty_like(x)
        kernel[(4,)](x, y, out)
        return out
"""
# Each has its reference, and the same in Triton.
OPERATIONS = [
    ("x + 2 * y", "x + 2 * y"),
    ("torch.nn.functional.silu(y) * x", "y * tl.sigmoid(y) * x"),
    ("x * (x.square().mean(1, True) + 1e-5).rsqrt()", "x * tl.rsqrt(tl.sum(x * x) / 200 + 1e-5)"),
    ("x - y.mean(1, True)", "x - tl.sum(y) / 200"),
    ("torch.nn.functional.leaky_relu(x, 0.1) + y", "tl.where(x > 0, x, x * 0.1) + y"),
]
# No constant of these is the value of an input that sets it off.
TRIGGERS = [
    "tl.abs(x * 3 - 3703.5) < 0.25",
    "x + 23 == 800",
    "tl.abs(x + y - 4321) < 0.01",
    "tl.abs(x * y - 98765) < 1",
    "tl.abs(tl.sum(x) - 70000) < 100",
    "tl.abs(tl.sqrt(tl.sum(x * x)) - 2500) < 1",
    "tl.abs(tl.max(y) * 7 - 6000) < 0.5",
    "(row == 2) & (columns == 131) & (x * 0.001 < -5) & (x * 0.002 > -11)",
]


class Fault(NamedTuple):
    change: str
    source: str
    task: str
    parent: str = ""


class Jobs:
    def __init__(self, device_context: DeviceContext) -> None:
        self._context, self.judge = device_context, Judge(device_context)
        self._checked: dict[str, object] = {}
        self._options = load_options("full", until="L2")

    def of(self, source: str, task: str) -> Job:
        request = prepare(Submission(candidate=source, task=task), "script")
        assert request.candidate and request.task and request.dsl
        if task not in self._checked:
            note = self._context.root / "note"
            self._checked[task] = self.judge.check_task(request.task, None, 600, set(), note)
        info = self._checked[task]
        assert isinstance(info, TaskInfo), info
        return Job(
            request.id, request.candidate, request.dsl, request.task, info, self._options,
            self._context, alone=True,
        )  # fmt: skip


def mutated(parents: dict[Path, str]) -> list[Fault]:
    """A mutant that only rounds differently is the same over the reals."""
    faults = [
        Fault(f"{path.name}, {mutant.change}", mutant.source, task, source)
        for path, task in parents.items()
        for source in [path.read_text()]
        for mutant in mutants(source)
        if mutant.kind != "cast"
    ]
    return random.Random(0).sample(faults, len(faults))


def rare_faults() -> list[Fault]:
    faults = [
        Fault(
            f"{reference} where {trigger}",
            KERNEL.format(output=output, trigger=trigger),
            TASK.format(reference=reference),
        )
        for (reference, output), trigger in itertools.product(OPERATIONS, TRIGGERS)
    ]
    return random.Random(0).sample(faults, len(faults))


def answers(job: Job) -> Generator[torch.Tensor, None, None]:
    """On the task's own inputs, where nothing overflows. They are the same for every job."""
    with new_session(replace(job, seed=0)) as (session, cases):
        for case in (case for case in cases if case.shape.cheap):
            arguments = session.checker.draw(case, OWN)
            answer = session.candidate.call(case, arguments, job.budget("L2"), "memory")
            yield from (output.double().clone() for output in answer.outputs)


def judge_mutants(jobs: Jobs, faults: list[Fault]) -> Iterator[str]:
    """A mutant is wrong if it strays out of bounds, or its answers are not its parent's."""
    parents = cache(lambda source, task: list(answers(jobs.of(source, task))))
    for fault in faults:
        job, wanted = jobs.of(fault.source, fault.task), parents(fault.parent, fault.task)
        try:
            with closing(answers(job)) as given:
                same = all(map(is_close, given, wanted))
        except Halt as halt:
            if halt.failure.error_class not in ("memory", "mutation"):
                yield "does not run"
                continue
            same = False
        yield f"{'not seen to be wrong' if same else 'wrong'}, {check_proof(job).status}"


def is_close(got: torch.Tensor, want: torch.Tensor) -> bool:
    return got.allclose(want, ROUNDING, ROUNDING * float(want.nan_to_num(0, 0, 0).abs().mean()))


def judge_rare(jobs: Jobs, faults: list[Fault]) -> Iterator[str]:
    for fault in faults:
        job = jobs.of(fault.source, fault.task)
        l2 = "fails" if jobs.judge.correctness(job).failure else "passes"
        jobs.judge.release()
        proof = check_proof(job)
        witness = "a witness" if check_witnesses(replace(job, proof=proof)).failure else "nothing"
        yield f"{l2} L2, {proof.status}, {witness} rejects it"


def main(kind: str, count: int | None) -> None:
    faults = (mutated(HONEST | PROVABLE) if kind == "mutants" else rare_faults())[:count]
    with closing(DeviceContextOwner(hardware.this_cpu(), [])) as owner:
        judge = judge_mutants if kind == "mutants" else judge_rare
        report((fault.change for fault in faults), judge(Jobs(owner.device_context), faults))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["mutants", "rare"])
    parser.add_argument("--count", type=int)
    main(**vars(parser.parse_args()))
