"""Sleeps of random length in a kernel's PTX, so that its warps fall out of step."""

import re

ENTRY = re.compile(r"\.entry\b[^{;]*\{")
_WAIT = re.compile(r"\b(bar(rier)?(\.cta)?\.(sync|red)|mbarrier\.(try|test)_wait)\b[^;]*;")
# All of a warp's threads read one clock, and so sleep alike. It sleeps for up to 2**BITS ns.
_SLEEP = (
    " {{ .reg .b32 farm_ns, farm_warp; mov.u32 farm_ns, %clock; mov.u32 farm_warp, %warpid;"
    " mad.lo.u32 farm_ns, farm_warp, 977, farm_ns; mul.lo.u32 farm_ns, farm_ns, 0x9E3779B1;"
    " shr.u32 farm_ns, farm_ns, {shift}; nanosleep.u32 farm_ns; }}"
)
_AT_ENTRY_BITS, _AFTER_WAIT_BITS = 16, 12


def with_delays(ptx: str) -> str:
    """A warp sleeps when it starts, and after each barrier. A right kernel stays right."""
    for pattern, bits in ((ENTRY, _AT_ENTRY_BITS), (_WAIT, _AFTER_WAIT_BITS)):
        ptx = pattern.sub(r"\g<0>" + _SLEEP.format(shift=32 - bits), ptx)
    return ptx
