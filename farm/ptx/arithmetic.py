"""PTX's integer instructions, for all threads at once. Any other's result is unknown."""

import operator
import re
from collections.abc import Callable
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from farm.ptx.registers import KNOWN, UNKNOWN, Numbers, Registers, Value
from farm.ptx.syntax import Instruction, names_in

_INEXACT = {"sat", "cc", "relu", "pack", "shiftamt"}
_PLAIN: dict[str, Callable[..., Any]] = {
    "mov": np.positive, "cvta": np.positive, "cvt": np.positive, "add": np.add, "sub": np.subtract,
    "neg": np.negative, "abs": np.abs, "min": np.minimum, "max": np.maximum, "not": np.invert,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "popc": np.bitwise_count,
    "rem": np.fmod, "div": lambda a, b: (a - np.fmod(a, b)) // b,
}  # fmt: skip
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_COMPARISONS |= {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}


class Type(NamedTuple):
    width: int
    signed: bool

    def of(self, bits: Any) -> Any:
        """The numbers that these bits are, as int64 unless only uint64 can hold them."""
        if self.width == 64:
            return bits.astype(np.int64 if self.signed else np.uint64)
        bits, spare = bits.astype(np.int64, copy=False), 64 - self.width
        return bits << spare >> spare if self.signed else bits & (1 << self.width) - 1


@cache
def integer_type(word: str) -> Type | None:
    found = re.fullmatch(r"([bsu])(8|16|32|64)", "b8" if word == "pred" else word)
    return found and Type(1 if word == "pred" else int(found[2]), found[1] == "s")


def results(instruction: Instruction, registers: Registers) -> list[Value]:
    """One for each register that it writes."""
    sources = [registers.read(operand) for operand in instruction.sources]
    if instruction.name == "selp":
        return [_select(*sources)]
    vectors = any(operand.startswith("{") for operand in instruction.operands)
    if vectors or (computed := _compute(instruction, [source.bits for source in sources])) is None:
        names = (name for operand in instruction.sources for name in names_in(operand))
        doubts = (registers.read(name).doubt for name in names)
        doubt = reduce(np.maximum, doubts, registers.unknown.doubt)
        return [Value(registers.unknown.bits, doubt)] * len(instruction.written)
    doubt = reduce(np.maximum, (source.doubt for source in sources))
    if instruction.name == "and" or instruction.opcode == "or.pred":
        for bits, own in sources:  # One operand can settle the result.
            settles = (bits == 0) if instruction.name == "and" else (bits & 1 == 1)
            doubt = np.where(settles & (own == KNOWN), KNOWN, doubt)
    elif instruction.name in ("div", "rem"):
        doubt = np.maximum(doubt, np.where(sources[1].bits == 0, UNKNOWN, KNOWN))
    return [Value(bits.astype(np.int64, copy=False), doubt) for bits in computed]


def _select(first: Value, second: Value, which: Value) -> Value:
    bits, doubt = first.where(which.bits & 1 == 1, second)
    either = np.maximum(np.minimum(first.doubt, second.doubt), UNKNOWN)
    return Value(bits, np.where(which.doubt == KNOWN, doubt, either))


def _compute(instruction: Instruction, raw: list[Numbers]) -> list[Any] | None:
    name, parts = instruction.name, instruction.parts
    kind = integer_type(parts[-1])
    result = integer_type(parts[-2]) if name == "cvt" else kind
    if not (kind and result and _INEXACT.isdisjoint(parts)):
        return None
    given = [kind.of(bits) for bits in raw]
    if name in _PLAIN:
        with np.errstate(all="ignore"):
            return [result.of(_PLAIN[name](*given))]
    if name == "setp":
        holds = _COMPARISONS[parts[1]](*given[:2])
        both = [holds, ~holds][: len(instruction.written)]
        return [_PLAIN[parts[2]](each, raw[2] & 1) for each in both] if raw[2:] else both
    if name in ("mul", "mad"):
        a, b, *_ = given
        result = kind._replace(width=2 * kind.width) if "wide" in parts else kind
        product = _high_half(a, b, kind.width) if "hi" in parts else a * b
        return [result.of(product.astype(np.int64) + sum(raw[2:]))]
    if name in ("shl", "shr"):
        by = np.minimum(raw[1] & 0xFFFFFFFF, 64).astype(given[0].dtype)
        return [kind.of(given[0] << by if name == "shl" else given[0] >> by)]
    if name == "bfe" and kind.width == 32:
        spare = 64 - np.minimum(raw[2] & 0xFF, 32)
        top = given[0] >> (raw[1] & 0xFF) << spare
        return [top >> spare if kind.signed else top.astype(np.uint64) >> spare.astype(np.uint64)]
    return None


def _high_half(a: Any, b: Any, width: int) -> Any:
    if width < 64:
        return a * b >> width
    return ((a.astype(object) * b.astype(object) >> 64) % 2**64).astype(np.uint64)
