"""The registers of all the threads of a block, with what is known of each value."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Threads = NDArray[np.bool_]
Numbers = NDArray[np.int64]
# Doubts are ordered, so that a result's is the greatest of its operands'. UNDEFINED + pc stands
# for what the shuffle at that pc took from a thread that was not there.
KNOWN, UNKNOWN, UNDEFINED = 0, 1, 2
_INTEGER = re.compile(r"(-?)(?:0[xX]([0-9a-fA-F]+)|([1-9]\d*|0))U?")


class Value(NamedTuple):
    bits: Numbers
    doubt: Numbers

    def where(self, threads: Threads, otherwise: "Value") -> "Value":
        return Value(*(np.where(threads, *pair) for pair in zip(self, otherwise, strict=True)))


class Registers:
    def __init__(self, threads: int) -> None:
        self._zeros = np.zeros(threads, np.int64)
        self.unknown = Value(self._zeros, self._zeros + UNKNOWN)
        self._values: dict[str, Value] = {}
        self._uniform: set[str] = set()  # Unknown, and the same in every thread.

    def known(self, bits: int | Numbers | Threads) -> Value:
        return Value(self._zeros + bits, self._zeros)

    def read(self, operand: str) -> Value:
        """A register, a number, a negated predicate, or an address in brackets."""
        if value := self._values.get(operand):
            return value
        if operand.startswith("!"):
            bits, doubt = self.read(operand[1:].strip())
            return Value(bits ^ 1, doubt)
        if operand.startswith("["):
            base, _, offset = operand[1:-1].partition("+")
            (bits, doubt), more = self.read(base), self.read(offset or "0")
            return Value(bits + more.bits, np.maximum(doubt, more.doubt))
        if (number := literal(operand)) is None:
            return self.unknown
        return self._values.setdefault(operand, self.known(number))

    def is_uniform(self, name: str, threads: Threads) -> bool:
        bits, doubt = self.read(name)
        return name in self._uniform or not (doubt[threads].any() or np.ptp(bits[threads]))

    def write(
        self, name: str, value: Value, threads: Threads | None = None, *, uniform: bool = False
    ) -> None:
        (self._uniform.add if uniform else self._uniform.discard)(name)
        if threads is not None and not threads.all():
            value = value.where(threads, self._values.get(name, self.unknown))
        self._values[name] = value


@lru_cache(maxsize=4096)
def literal(operand: str) -> int | None:
    if not (found := _INTEGER.fullmatch(operand)):
        return None
    number = int(found[2], 16) if found[2] else int(found[3])
    return ((-number if found[1] else number) + 2**63) % 2**64 - 2**63
