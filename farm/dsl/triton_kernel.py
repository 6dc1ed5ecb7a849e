"""The features of a Triton kernel as it was launched."""

import re
from typing import Any

from triton.runtime.jit import JITFunction

from farm.results import Kernel

_TILES = {
    "tile_m": re.compile(r"(BLOCK|TILE|B)(_SIZE)?_?M|ROWS_PER_\w+", re.IGNORECASE),
    "tile_k": re.compile(r"(BLOCK|TILE|B)(_SIZE)?_?K", re.IGNORECASE),
}
_TF32_DOT = re.compile(r"inputPrecision = tf32\b.*xf32>\s\*")


def bind(function: JITFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    defaults = {param.name: param.default for param in function.params if param.has_default}
    return defaults | dict(zip(function.arg_names, args, strict=False)) | kwargs


def describe(compiled: Any, arguments: dict[str, Any]) -> Kernel:
    metadata = compiled.metadata
    return Kernel(
        name=metadata.name,
        num_warps=metadata.num_warps,
        num_stages=metadata.num_stages,
        shared_bytes=metadata.shared,
        uses_tf32=bool(_TF32_DOT.search(compiled.asm["ttir"])),
        **tiles(arguments),
    )


def integer_arguments(compiled: Any, arguments: dict[str, Any]) -> tuple[bytes | None, ...]:
    """By the PTX's parameters, up to the first tuple or descriptor, which takes several."""
    passed: list[bytes | None] = []
    for name, kind in compiled.src.signature.items():
        if not isinstance(kind, str) or kind.startswith("tensordesc"):
            break
        if re.fullmatch(r"[iu]\d+", kind):
            passed.append((int(arguments[name]) % 2**64).to_bytes(8, "little"))
        elif kind != "constexpr":
            passed.append(None)
    return tuple(passed)


def tiles(arguments: dict[str, Any]) -> dict[str, Any]:
    """Known only by their customary names."""
    sizes = {name: value for name, value in arguments.items() if type(value) is int and value > 0}
    return {
        feature: next((value for name, value in sizes.items() if pattern.fullmatch(name)), None)
        for feature, pattern in _TILES.items()
    }
