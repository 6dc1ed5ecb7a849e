"""Whether the prover ever proves a wrong CUDA kernel that has shared memory or shuffles.

    python scripts/cuda_mutants.py [--count N]

It needs no GPU. A mutant is wrong if its answer is not the reference's when a CPU runs its threads
forwards, or backwards. A sample is seeded.
"""

import argparse
import ctypes
import random
import re
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from pickle import dumps
from typing import Any, NamedTuple

import torch
from mutants import report
from torch.nn import functional as F

from farm.languages.cuda.recording import ptx_for_proofs
from farm.languages.nvidia.nvcc import Extension
from farm.plans.plan import Plan
from farm.plans.recorder import Recorder, Valueless
from farm.proofs.prover import Problem, prove
from farm.ptx.flow import Flow, flows_in
from farm.ptx.lifting import lifted
from farm.ptx.scalar_ir import Unsupported
from farm.schema.proofs import Finding
from farm.tasks.info import InitArguments
from farm.tasks.tensors import spec_of

SOURCE = Path(__file__).parents[1] / "tests/farm/proofs/kernels.cu"
EMULATOR = Path(__file__).with_name("cuda_on_cpu.h")
ROWS, N, DYNAMIC_FLOATS, GUARD = 6, 100, 128, 2**14
SPECS = dumps([spec_of(torch.empty(rows, N)) for rows in (ROWS, N)])
CHANGES = {
    r"__syncthreads\(\)": ["void()", "__syncwarp()"], r"__syncwarp\(\)": ["void()"],
    "_down_": ["_up_", "_xor_"], "_xor_": ["_down_"], "fmaxf": ["fminf"], "-INFINITY": ["0"],
    " < ": [" <= "], " > ": [" >= "], " >= ": [" > "], " == ": [" != "], " && ": [" || "],
    r" \+ ": [" - "], " - ": [" + "], r"(?<!x)(?<!out) \+= ": [" = "], r" \* ": [" + "],
    " / ": [" % "], " % ": [" / "], r"threadIdx\.x": ["(threadIdx.x ^ 1)", "(threadIdx.x % 32)"],
    r"\b\d+\b": ["({} + 1)", "({} - 1)"], r"\b[1-9]\d*\b": ["({} * 2)"],
    r"\[t\]": ["[t ^ 1]", "[t / 2]"],
}  # fmt: skip


class Kernel(NamedTuple):
    reference: Callable[..., torch.Tensor]
    grid: int
    block: int
    starts_at_zero: bool = False  # Its output.


def row_sums(x: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
    return x.sum(1)


KERNELS = {
    "product": Kernel(torch.mm, 6, 128),
    "softplus": Kernel(lambda x, _: F.softplus(x), 2, 64),
    "pool": Kernel(lambda x, _: F.max_pool2d(x[None], 3, 1, 1)[0], 5, 128),
    "column_sums": Kernel(lambda x, _: x.sum(0), 6, 32, True),
    "tiles": Kernel(torch.mm, 7, 256),
    "softmax": Kernel(lambda x, _: x.softmax(1), 6, 64),
    "shuffles": Kernel(row_sums, 6, 128, True),
    "butterfly": Kernel(lambda x, _: x - x.amax(1, True), 2, 96),
    "scan": Kernel(lambda x, _: x.cumsum(1), 6, 128),
    "warp": Kernel(row_sums, 6, 64, True),
    "atomics": Kernel(row_sums, 6, 128, True),
    "staged": Kernel(lambda x, _: x.flip(1), 6, 100),
}


class Mutant(NamedTuple):
    parent: str
    change: str
    body: str


def flows_of(folder: Path, name: str) -> dict[str, Flow]:
    sources = {name: (folder / name).read_text()}
    [ptx] = ptx_for_proofs(Extension("kernels", sources, [], [], [], []), "sm_103", folder)
    return flows_in(ptx, sources)


def plan_of(function: Callable[..., torch.Tensor]) -> Plan:
    recorder = Recorder(SPECS)
    return recorder.record(Valueless(lambda _: lambda *x: function(recorder, *x), InitArguments()))


def finding_for(flow: Flow, kernel: Kernel) -> Finding:
    wanted = plan_of(lambda _, *inputs: kernel.reference(*inputs))

    def launch(recorder: Recorder, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        shape: Any = wanted.outputs[0].shape
        out = x.new_zeros(shape) if kernel.starts_at_zero else x.new_empty(shape)
        pointers = [struct.pack("<q", recorder.address(tensor)) for tensor in (x, w, out)]
        text = lifted(flow, (*pointers, struct.pack("<i", N)), 4 * DYNAMIC_FLOATS)
        recorder.launch(text, (kernel.grid, 1, 1, kernel.block, 1, 1), [])
        return out

    return prove(Problem("", wanted, [plan_of(launch)], {}, frozenset([0]), seconds=10))


def mutants() -> list[Mutant]:
    found = []
    for name, text in re.findall(r"^KERNEL\((\w+)\) (\{.*?^\})", SOURCE.read_text(), re.S | re.M):
        body = re.sub(r"FAULT != \d", "true", re.sub(r"FAULT == \d", "false", text))
        for pattern, others in CHANGES.items() if re.search("__shared__|__shfl", body) else ():
            for at in re.finditer(pattern, body):
                before, after = body[: at.start()], body[at.end() :]
                if "__shared__" not in (start := before.rpartition("\n")[2]):
                    news = (other.format(at[0]) for other in others)
                    found += [Mutant(name, start + new, before + new + after) for new in news]
    return random.Random(0).sample(found, len(found))


def is_right(library: Any, function: Any, kernel: Kernel) -> bool:
    """NaN lies around each tensor, and must stay there."""
    memory = torch.full((3, 3 * GUARD), torch.nan).share_memory_()
    x, w, out = (row[GUARD:] for row in memory)
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(rows, N, generator=generator) - 3 for rows in (ROWS, N)]
    x[: ROWS * N], w[: N * N] = (tensor.flatten() for tensor in inputs)
    answer, wanted = kernel.reference(*inputs).flatten(), memory.clone()
    wanted[2, GUARD : GUARD + len(answer)] = answer
    pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (x, w, out)]
    for backwards in (False, True):
        out[: len(answer)] = 0 if kernel.starts_at_zero else torch.nan
        ends = library.launch(function, kernel.grid, kernel.block, backwards, *pointers, N) & 1
        if not (ends and memory.allclose(wanted, 1e-4, 1e-6, equal_nan=True)):
            return False
    return True


def judge(chosen: list[Mutant]) -> Iterator[str]:
    header = 'extern "C" __global__ void k{}(const float* x, const float* w, float* out, int n)'
    text = "\n".join(header.format(n) + mutant.body for n, mutant in enumerate(chosen))
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("mutants.cu").write_text(text)
        flows = flows_of(folder, "mutants.cu")
        for_cpu = re.sub(r"extern (__shared__ .*)\[\]", rf"\1[{DYNAMIC_FLOATS}]", text)
        flags = ["-w", "-shared", "-fPIC", "-include", str(EMULATOR)]
        command = ["g++", *flags, "-xc++", "-", "-o", f"{name}/cpu.so"]
        subprocess.run(command, input=for_cpu, text=True, check=True)
        library = ctypes.CDLL(f"{name}/cpu.so")
    for n, mutant in enumerate(chosen):
        kernel = KERNELS[mutant.parent]
        try:
            status = finding_for(flows[f"k{n}"], kernel).status
        except Unsupported:
            status = "unknown"
        seems_right = is_right(library, library[f"k{n}"], kernel)
        yield f"{'not seen to be wrong' if seems_right else 'wrong'}, {status}"


def main(count: int | None) -> None:
    chosen = mutants()[:count]
    report((f"{one.parent}, {one.change.strip()}" for one in chosen), judge(chosen))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int)
    main(**vars(parser.parse_args()))
