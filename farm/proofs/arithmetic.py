"""What each elementwise op of Triton's IR does to one element."""

import re

from farm.proofs import indices, scalars
from farm.proofs.formulas import Formula, real
from farm.proofs.indices import Index, truncated
from farm.proofs.outcomes import Unknown
from farm.proofs.scalars import INTEGER, REAL, Value, integer
from farm.proofs.ttir import Op

# Rounding is not modelled.
_SAME_VALUE = ("extf", "truncf", "fp_to_fp")
_NAMES = {
    "max": "maximum", "maxnum": "maximum", "maxs": "maximum", "maxu": "maximum", "fmax": "maximum",
    "min": "minimum", "minnum": "minimum", "mins": "minimum", "minu": "minimum", "fmin": "minimum",
    "fabs": "abs", "fdivide": "div", "rcp": "reciprocal", "frcp": "reciprocal", "fsqrt": "sqrt",
    "frsqrt": "rsqrt", "fdiv": "div",
}  # fmt: skip
_LIBDEVICE = re.compile(r"__nv_(?:fast_)?(\w+?)(?:_r[nzud])?")


def plain_name(op: Op) -> str:
    """As `scalars` knows it, without the letter for its type."""
    name = op.name.partition(".")[2].removeprefix("precise_")
    if found := _LIBDEVICE.fullmatch(op.attribute("symbol")):
        name = found[1]
    name = name if name in REAL else name.removesuffix("f").removesuffix("i")
    return _NAMES.get(name, name)


def apply(op: Op, *operands: Value) -> Value:
    """An integer result is exact, and may not fit its type."""
    name, result = op.name.partition(".")[2], op.results[0].type
    match name:
        case "select":
            return scalars.select(*operands)
        case "cmpf" if op.word[1:] in ("lt", "le", "gt", "ge", "eq", "ne"):
            return scalars.compare(op.word[1:], *operands)
        case "cmpi":
            unsigned = op.word in ("ult", "ule", "ugt", "uge")
            return scalars.compare(
                op.word[-2:], *(_read(op, x, unsigned=unsigned) for x in operands)
            )
        case "extsi" | "extui" | "sitofp" | "uitofp":
            value = _read(op, operands[0], unsigned="u" in name)
            return real(value) if result.is_float else value
        case _ if name in _SAME_VALUE:
            return operands[0]
    if result.is_float and plain_name(op) in REAL:
        return REAL[plain_name(op)](*map(real, operands))
    if result.element == "i1" and name in ("andi", "ori", "xori"):
        a, b = operands
        if name == "xori":
            return scalars.select(a, scalars.negation(b), b)
        return scalars.both(a, b) if name == "andi" else scalars.either(a, b)
    if result.is_float or op.name == "tt.bitcast":
        raise Unknown(f"{op.place} uses {op.attribute('symbol') or op.name}")
    unsigned = name.endswith("ui")
    return _on_integers(op, *(integer(_read(op, x, unsigned=unsigned)) for x in operands))


def _read(op: Op, x: Value, *, unsigned: bool) -> Value:
    """An integer is kept as a signed number, and a single bit as 0 or 1."""
    bits = op.operands[0].type.bits
    if bits == 1:
        return x if unsigned else -x
    if not unsigned or (x.nonnegative if isinstance(x, Formula) else x.low >= 0):
        return x
    return integer(x) % 2**bits


def _on_integers(op: Op, a: Index, b: Index = indices.FALSE) -> Index:
    name = plain_name(op)
    match name:
        case "trunc":
            return a
        case "abs":
            return INTEGER[name](a)
        case "add" | "sub" | "mul" | "maximum" | "minimum" if op.name.startswith("arith"):
            return INTEGER[name](a, b)
        case "divs" | "divu":
            return truncated(a, b)
        case "rems" | "remu":
            return a - truncated(a, b) * b
        case "shrs" | "shru" if 62 <= int(b) < 64 == op.results[0].type.bits:
            return -(a < 0)  # No index has so many bits.
        case "shl" | "shrs" | "shru" if 0 <= int(b) < op.results[0].type.bits:
            return a * 2 ** int(b) if name == "shl" else a // 2 ** int(b)
        case "or":
            return indices.bitwise_or(a, b)
        case "and" | "xor" if not (a.terms and b.terms):
            a, b = sorted((a, b), key=lambda side: not side.terms)
            return (indices.masked if name == "and" else indices.exclusive_or)(a, b.shift)
    raise Unknown(f"{op.place} uses {op.attribute('symbol') or op.name}")
