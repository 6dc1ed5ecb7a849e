"""Lowering CuTe DSL's traced module, and reading its kernels and launches from the result.

`cute.compile` caches nothing, so the farm keeps each result for the candidate's later levels.
"""

import contextlib
import hashlib
import io
import linecache
import pickle
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from cutlass._mlir import ir
from cutlass._mlir.dialects import llvm

from farm.host.atomic import atomic_write
from farm.languages import Rebuild
from farm.languages.nvidia import cuobjdump, nvcc, rebuilds
from farm.languages.nvidia.limits import check_block
from farm.ptx.block import Launch
from farm.ptx.flow import flows_in
from farm.schema.results import Kernel

_DUMPS = re.compile(r"dump-(ptx|cubin)-path='([^']*)'")
_FILE = re.compile(r'\.file\s+\d+\s+"([^"]+)"')
_LAUNCH = "@_cudaLaunchKernelEx"


class _Sizes(NamedTuple):
    """Of one launch. Those that compiled host code works out are None."""

    symbol: str
    grid: tuple[int | None, ...]
    block: tuple[int | None, ...]
    shared_bytes: int | None


@dataclass
class Build:
    module: bytes
    ptx: str
    cubin: bytes
    kernels: list[Kernel]
    sizes: list[_Sizes]

    @cached_property
    def launches(self) -> list[Launch]:
        files = (Path(name) for name in _FILE.findall(self.ptx))
        own = (file for file in files if file.is_relative_to(Path.home().parent))
        flows = flows_in(self.ptx, {f.name: "".join(linecache.getlines(str(f))) for f in own})
        return [
            Launch(flows[symbol], None if None in grid else grid, block)
            for symbol, grid, block, _ in self.sizes
            if None not in block
        ]


def lower(module: Any, pipeline: str, arch: str, run: Callable[[str], Any]) -> Build:
    """`run` lowers the module in place, with the pipeline that it is given."""
    asked, pipeline = _DUMPS.findall(pipeline), _DUMPS.sub("", pipeline)
    kept = nvcc.cache_path(hashlib.sha256(_bytecode(module)).hexdigest(), pipeline)
    if not kept.exists():
        built = _lower(module, pipeline, arch, run)
        kept.parent.mkdir(exist_ok=True)
        with atomic_write(kept) as draft:
            draft.write_bytes(pickle.dumps(built))
    build: Build = pickle.loads(kept.read_bytes())
    for kind, stem in asked:
        path = Path(f"{stem}.{re.findall(r'cubin-chip=([a-z_0-9]+)', pipeline)[0]}.{kind}")
        with contextlib.suppress(OSError):  # As it is shipped to.
            path.write_bytes(build.cubin if kind == "cubin" else build.ptx.encode())
    return build


def _lower(module: Any, pipeline: str, arch: str, run: Callable[[str], Any]) -> Build:
    with tempfile.TemporaryDirectory() as folder:
        dumps = f"dump-ptx-path='{folder}/code' dump-cubin-path='{folder}/code'"
        run(pipeline.replace("cubin-chip=", f"{dumps} cubin-chip=", 1))
        code = {path.suffix: path.read_bytes() for path in Path(folder).iterdir()}
    if not code:  # It has host code alone.
        return Build(_bytecode(module), "", b"", [], [])
    ptx, cubin = code[".ptx"].decode().rstrip("\0"), code[".cubin"]
    described = cuobjdump.kernels_in(cubin, ptx, arch)
    sizes = list(dict.fromkeys(_launches_in(module)))
    sized = {launch.symbol for launch in sizes}
    kernels = [kernel for symbol, kernel in described.items() if symbol not in sized]
    kernels += [
        check_block(described[symbol], prod(n or 0 for n in block), shared or 0, arch)
        for symbol, _, block, shared in sizes
    ]
    return Build(_bytecode(module), ptx, cubin, kernels, sizes)


def module_of(build: Build, arch: str, rebuild: Rebuild | None) -> Any:
    module = ir.Module.parse(build.module)
    if rebuild and build.ptx and (cubin := rebuilds.with_newest_ptxas(build.ptx, arch, rebuild)):
        attributes = ir.SymbolTable(module.operation)["kernels_binary"].attributes
        attributes["value"] = ir.StringAttr.get(cubin)
        attributes["global_type"] = ir.Attribute.parse(f"!llvm.array<{len(cubin)} x i8>")
    return module


def _bytecode(module: Any) -> bytes:
    module.operation.write_bytecode(written := io.BytesIO())
    return written.getvalue()


def _launches_in(module: Any) -> list[_Sizes]:
    found = []

    def visit(operation: Any) -> Any:
        if operation.name == "llvm.call" and str(operation.attributes["callee"]) == _LAUNCH:
            with contextlib.suppress(LookupError, ValueError, AttributeError):  # Another form.
                found.append(_sizes_of(operation))
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def _sizes_of(call: Any) -> _Sizes:
    """From what is stored in its `cudaLaunchConfig_t`, which it reaches through one slot."""
    element, function = (operand.owner.operands[0].owner for operand in list(call.operands)[:2])
    [config] = dict(_stored_in(element.operands[0])).values()
    fields = {index: _constant(value) for index, value in _stored_in(config)}
    grid, block = (tuple(fields[0, field, axis] for axis in range(3)) for field in (0, 1))
    symbol = function.attributes["global_name"].value.removeprefix("kernels_")
    return _Sizes(symbol, grid, block, fields[0, 2])


def _stored_in(pointer: Any) -> Iterator[tuple[tuple[int, ...], Any]]:
    for element in (use.owner for use in pointer.uses if use.owner.name == "llvm.getelementptr"):
        for store in (use.owner for use in element.result.uses if use.owner.name == "llvm.store"):
            yield tuple(element.attributes["rawConstantIndices"]), store.operands[0]


def _constant(value: Any) -> int | None:
    is_constant = isinstance(value.owner, llvm.ConstantOp)
    return value.owner.attributes["value"].value if is_constant else None
