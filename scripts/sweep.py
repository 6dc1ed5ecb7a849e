"""Writes the batch that an autotuner would send: 16 right Triton kernels for each of 32 tasks.

    python scripts/sweep.py FOLDER [--rows N]
    python scripts/throughput.py FOLDER/solutions FOLDER/tasks > records.jsonl

No two compile to the same code. FOLDER/manifest.jsonl lists them, for other evaluators.
"""

import argparse
import itertools
import json
from pathlib import Path

WIDTHS = (1000, 2048, 4096, 8192)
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
    return [torch.randn({rows}, {width})]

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
{summing}    for start in range(0, WIDTH, BLOCK):
        x = tl.load(x_ptr + row + start + columns, start + columns < WIDTH, other=0.0)
        tl.store(out_ptr + row + start + columns, {output}, start + columns < WIDTH)

class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        {name}[(len(x),)](x, out, {width}, {block}, num_warps={warps})
        return out
"""


def main(folder: Path, rows: int) -> None:
    for kind in ("solutions", "tasks"):
        (folder / kind).mkdir(parents=True)
    lines = []
    for name, width, block, warps in itertools.product(OPERATIONS, WIDTHS, BLOCKS, WARPS):
        reference, term, output = OPERATIONS[name]
        sizes = {"width": width, "block": block, "warps": warps}
        summing = SUM.format(term=term) if term else ""
        file = f"{name}-{width}-{block}-{warps}.py"
        line = {"candidate": f"solutions/{file}", "task": f"tasks/{file}"}
        candidate = CANDIDATE.format(name=name, summing=summing, output=output, **sizes)
        (folder / line["candidate"]).write_text(candidate)
        (folder / line["task"]).write_text(TASK.format(reference=reference, rows=rows, width=width))
        lines.append(json.dumps(line))
    (folder / "manifest.jsonl").write_text("\n".join(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=512)
    main(**vars(parser.parse_args()))
