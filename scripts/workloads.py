"""The batches that throughput.py times. No two candidates compile to the same code."""

import itertools
import json
import random
import runpy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from string import Template
from typing import NamedTuple

from farm.tasks.region_folder import RegionFolder

DRIVERS = Path(__file__).resolve().parents[1] / "examples/drivers"
WIDTHS = (1000, 2048, 4096, 8192)
MORE_WIDTHS = (768, 1536, 3000, 5120)
BLOCKS = (128, 256, 512, 1024)
WARPS = (1, 2, 4, 8)
# Each has the reference, a term to sum along the row, and the output given x and that total.
OPERATIONS = {
    "relu": ("torch.relu(x)", None, "tl.maximum(x, 0.0)"),
    "swish": ("x * torch.sigmoid(x)", None, "x * tl.sigmoid(x)"),
    "gelu": ("torch.nn.functional.gelu(x)", None, "0.5 * x * (1 + tl.erf(x * 0.7071067812))"),
    "softsign": ("x / (1 + x.abs())", None, "x / (1 + tl.abs(x))"),
    "rms_norm": (
        "x * torch.rsqrt(x.pow(2).mean(1, keepdim=True) + 1e-5)",
        "x * x",
        "x * tl.rsqrt(total / WIDTH + 1e-5)",
    ),
    "l1_norm": ("x / (x.abs().sum(1, keepdim=True) + 1)", "tl.abs(x)", "x / (total + 1)"),
    "l2_norm": ("x / (x.norm(dim=1, keepdim=True) + 1)", "x * x", "x / (tl.sqrt(total) + 1)"),
    "centre": ("x - x.mean(1, keepdim=True)", "x", "x - total / WIDTH"),
}
TASK = """import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return {reference}

def get_inputs():
    return [torch.randn(512, {width})]

def get_init_inputs():
    return []
"""
SUM = """    sums = tl.zeros([BLOCK], tl.float32)
    for start in range(0, WIDTH, BLOCK):
        x = tl.load(x_ptr + row + start + columns, start + columns < WIDTH, other=0.0)
        sums += {term}
    total = tl.sum(sums)
"""
CANDIDATE = """import torch
import triton
import triton.language as tl

@triton.jit
def {name}(x_ptr, out_ptr, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0) * WIDTH, tl.arange(0, BLOCK)
{fault}{summing}    for start in range(0, WIDTH, BLOCK):
        x = tl.load(x_ptr + row + start + columns, start + columns < WIDTH, other=0.0)
        tl.store(out_ptr + row + start + columns, {output}, start + columns < WIDTH)

class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        {name}[(len(x),)](x, out, {width}, {block}, num_warps={warps})
        return out
"""
# Each has its share of an RL step, a line that plants it, and the class of its rejection.
FAULTS = [
    (0.20, "    columns += tl.arange(0, 3)\n", "compile"),
    (0.30, "    row = tl.maximum(row - WIDTH, 0)\n", "numerical"),
    (0.05, "    out_ptr += row.to(tl.int64) << 24\n", "memory"),
    (0.01, "    while tl.load(x_ptr, volatile=True) < 1e30:\n        row += 1\n", "timeout"),
]


class Entry(NamedTuple):
    candidate: str
    task: str  # A region's name, or a task's source.
    expected: str = "passed"  # Or the class of its rejection.


def sweep(widths: tuple[int, ...] = WIDTHS, fault: str = "") -> Iterator[Entry]:
    """An autotuner's: 16 right kernels for each operation and width."""
    for name, width, block, warps in itertools.product(OPERATIONS, widths, BLOCKS, WARPS):
        reference, term, output = OPERATIONS[name]
        parts = {"summing": SUM.format(term=term) if term else "", "output": output, "fault": fault}
        yield Entry(
            CANDIDATE.format(name=name, width=width, block=block, warps=warps, **parts),
            TASK.format(reference=reference, width=width),
        )


def rl_step() -> Iterator[Entry]:
    """A policy's: 16 samples for each of 64 tasks. The faults are spread evenly."""
    widths = WIDTHS + MORE_WIDTHS
    entries = list(sweep(widths))
    unspoilt = iter(random.Random(0).sample(range(len(entries)), len(entries)))
    for share, line, expected in FAULTS:
        faulty = list(sweep(widths, line))
        for number in itertools.islice(unspoilt, round(share * len(entries))):
            entries[number] = faulty[number]._replace(expected=expected)
    yield from entries


def rms_norm() -> Iterator[Entry]:
    """The region's starter, with other warps and cache policies."""
    starter = RegionFolder("rms_norm").starter
    policies = ("", "evict_first", "evict_last")
    for warps, load, store, cache in itertools.product(
        (2, 4, 8, 16), policies, policies, ("", ".cg")
    ):
        edits = {
            "num_warps=8": f"num_warps={warps}",
            "other=0)": f"other=0, eviction_policy={load!r})",
            "weight, inside)": f"weight, inside, eviction_policy={store!r})",
            "columns, inside)": f"columns, inside, cache_modifier={cache!r})",
        }
        source = starter
        for old, new in edits.items():
            assert old in source, old
            source = source.replace(old, new)
        yield Entry(source, "rms_norm")


def experts() -> Iterator[Entry]:
    """The search of the example driver for 384 experts."""
    sys.path.append(str(DRIVERS))
    driver = runpy.run_path(str(DRIVERS / "autotune_moe.py"))
    for values in itertools.product(*driver["SPACE"].values()):
        choice = dict(zip(driver["SPACE"], values, strict=True))
        yield Entry(Template(driver["KERNEL"]).substitute(choice), "fused_moe")


WORKLOADS: dict[str, Callable[[], Iterator[Entry]]] = {
    "sweep": sweep,
    "rl-step": rl_step,
    "rms-norm": rms_norm,
    "experts": experts,
}


def write(entries: list[Entry], folder: Path) -> Path:
    """Returns their manifest, which other evaluators can read too."""
    folder.mkdir(parents=True, exist_ok=True)
    files: dict[str, str] = {}
    lines = []
    for number, (candidate, task, expected) in enumerate(entries):
        (folder / f"candidate{number}.py").write_text(candidate)
        if not task.isidentifier():
            (folder / files.setdefault(task, f"task{len(files)}.py")).write_text(task)
        line = {"candidate": f"candidate{number}.py", "task": files.get(task, task)}
        lines.append(json.dumps(line | {"tags": {"expected": expected}}))
    (manifest := folder / "manifest.jsonl").write_text("\n".join(lines))
    return manifest
