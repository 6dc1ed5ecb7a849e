"""Number formats, and what the checks need to know of each. It loads no torch."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

# For a region of three or more products in a row. A kernel that rounds at other points has an error
# as large as the reference's and independent of it, and a few short rows may then have twice that.
LONG_CHAIN_TOLERANCE = 5e-3
FP8_TOLERANCE = 1e-2
# What a tensor's bytes hold: two values each, or else one scale that is a power of two, or FP8.
Packing = Literal["fp4", "int4", "uint4", "e8m0", "fp8"]


@dataclass(frozen=True)
class NumberFormat:
    name: str  # torch's.
    float_bits: int | None = None  # Of one value. None for what is not real floating point.
    tolerance: float = 0.0  # The default for an output.
    packing: Packing | None = None  # A reference reads such a tensor by its bytes.

    @property
    def is_float(self) -> bool:
        return self.float_bits is not None

    @property
    def is_fp8(self) -> bool:
        return self.float_bits == 8

    @property
    def is_narrow(self) -> bool:
        """A float of fewer bits than float32."""
        return self.float_bits is not None and self.float_bits < 32

    @property
    def has_arithmetic(self) -> bool:
        """torch stores and converts FP8 and FP4, and computes in neither."""
        return self.float_bits is None or self.float_bits > 8


_FP8 = ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")
FLOATS = [
    NumberFormat("float64", 64, 1e-4),
    NumberFormat("float32", 32, 1e-4),
    NumberFormat("float16", 16, 1e-3),
    NumberFormat("bfloat16", 16, 1e-3),
    *(NumberFormat(f"float8_{kind}", 8, FP8_TOLERANCE) for kind in _FP8),
    NumberFormat("float8_e8m0fnu", 8, FP8_TOLERANCE, "e8m0"),
    NumberFormat("float4_e2m1fn_x2", 4, FP8_TOLERANCE, "fp4"),
]


@cache
def format_of(dtype: object) -> NumberFormat:
    """Of a torch.dtype, or of its name."""
    name = str(dtype).removeprefix("torch.")
    return next((known for known in FLOATS if known.name == name), NumberFormat(name))
