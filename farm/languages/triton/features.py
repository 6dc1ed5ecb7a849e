"""The features of a Triton kernel as it was launched."""

import re
from typing import Any

from triton.runtime.jit import JITFunction

from farm.schema.results import Kernel, ir_digest

_TILES = {
    "tile_m": re.compile(r"(BLOCK|TILE|B)(_SIZE)?_?M|ROWS_PER_\w+", re.IGNORECASE),
    "tile_k": re.compile(r"(BLOCK|TILE|B)(_SIZE)?_?K", re.IGNORECASE),
}
_SCRATCH_PARAMETERS = 2  # Triton adds them at the end.
_TF32_DOT = re.compile(r"inputPrecision = tf32\b.*xf32>\s\*")


def bind(function: JITFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    defaults = {param.name: param.default for param in function.params if param.has_default}
    return defaults | dict(zip(function.arg_names, args, strict=False)) | kwargs


def grid_of(grid: Any, arguments: dict[str, Any]) -> tuple[Any, ...]:
    """Along all three axes."""
    return (*(grid(arguments) if callable(grid) else grid), 1, 1, 1)[:3]


def describe(compiled: Any, arguments: dict[str, Any]) -> Kernel:
    metadata, is_gluon = compiled.metadata, "ttir" not in compiled.asm
    return Kernel(
        name=metadata.name,
        num_warps=metadata.num_warps,
        num_stages=metadata.num_stages,
        shared_bytes=metadata.shared,
        uses_tf32=bool(_TF32_DOT.search(compiled.asm["ttgir" if is_gluon else "ttir"])),
        own_pipeline=is_gluon or "ttg.warp_specialize" in compiled.asm["ttgir"],
        ir_digest=None if is_gluon else ir_digest(compiled.asm["ttir"]),
        **tiles(arguments),
    )


def integer_arguments(compiled: Any, arguments: dict[str, Any], count: int) -> list[bytes | None]:
    """For the PTX's `count` parameters. A tuple or a descriptor takes several of them."""
    runs: list[list[bytes | None]] = [[]]
    for name, kind in compiled.src.signature.items():
        if not isinstance(kind, str) or kind.startswith("tensordesc"):
            runs.append([])
        elif re.fullmatch(r"[iu]\d+", kind):
            runs[-1].append((int(arguments[name]) % 2**64).to_bytes(8, "little"))
        elif kind != "constexpr":
            runs[-1].append(None)
    first, last = runs[0], runs[-1] if runs[1:] else []
    return first + [None] * (count - _SCRATCH_PARAMETERS - len(first) - len(last)) + last


def tiles(arguments: dict[str, Any]) -> dict[str, Any]:
    """Known only by their customary names."""
    sizes = {name: value for name, value in arguments.items() if type(value) is int and value > 0}
    return {
        feature: next((value for name, value in sizes.items() if pattern.fullmatch(name)), None)
        for feature, pattern in _TILES.items()
    }
