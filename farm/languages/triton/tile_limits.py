"""Refusing tiles that do not fit in shared memory, before the slow part of their compilation.

Triton finds out at the launch, and has by then spent up to half a minute on each of them.
"""

import re
import tempfile
from typing import Any

from triton._C.libtriton import ir, nvidia, passes
from triton.backends.nvidia.compiler import get_ptx_version_from_options
from triton.runtime.errors import OutOfResources

from farm.languages.nvidia.limits import SHARED_MEMORY_BYTES, too_much_shared
from farm.patching.triton import MAKE_LLIR

_SHIPPED_MAKE_LLIR = MAKE_LLIR.get()
_TILE = re.compile(r"BLOCK|TILE|B_?[MNK]$", re.IGNORECASE)


class TooLarge(OutOfResources):
    """An autotuner passes over it, as over Triton's own error."""

    def name_tiles(self, arguments: dict[str, Any], arch: str) -> None:
        sizes = [str(v) for name, v in arguments.items() if _TILE.match(name) and type(v) is int]
        tiles, excess = "x".join(sizes) or "this size", too_much_shared(self.required, arch)
        self.add_note(f"tiles of {tiles} in {self.stages} stages need {excess}")


def install(arch: str) -> None:
    def make_llir(self: Any, module: Any, metadata: Any, options: Any, capability: int) -> str:
        version = get_ptx_version_from_options(options, capability)
        if (needed := _shared_bytes(module, capability, version)) > SHARED_MEMORY_BYTES[arch]:
            error = TooLarge(needed, SHARED_MEMORY_BYTES[arch], "shared memory")
            error.stages = options.num_stages
            raise error
        return _SHIPPED_MAKE_LLIR(self, module, metadata, options, capability)

    MAKE_LLIR.replace(make_llir)


def _shared_bytes(module: Any, capability: int, ptx_version: int) -> int:
    """By `make_llir`'s first passes, on a copy."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        print(module, file=file, flush=True)
        copy = ir.parse_mlir_module(file.name, module.context)
    manager = ir.pass_manager(module.context)
    passes.ttgpuir.add_combine_tensor_select_and_if(manager)
    passes.ttgpuir.add_allocate_warp_groups(manager, False)
    passes.convert.add_scf_to_cf(manager)
    passes.gluon.add_inliner(manager)
    nvidia.passes.ttgpuir.add_allocate_shared_memory_nv(manager, capability, ptx_version)
    manager.run(copy, "shared memory")
    return copy.get_int_attr("ttg.shared")
