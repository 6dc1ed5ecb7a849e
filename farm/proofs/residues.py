"""Real numbers as residues modulo two secret primes, P = 2Q + 1.

Formulas that are equal as rational functions of their inputs have equal residues at a random point,
and others almost never do. `exp(x)` is `g ** x` for a g of order Q, so exponents add. Any other
function is a keyed hash, which obeys no law that the real one does not: a step is a new unknown and
not a bit, so no branch can be skipped by chance.
"""

import math
import random
from collections.abc import Hashable
from fractions import Fraction
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from farm.proofs.evaluation import Integers, scalar, scrambled, taken
from farm.proofs.formulas import Formula, Number

# The kinds of value, as bits, such that the kind of a sum is the union of its terms' kinds.
FINITE, MINUS_INFINITY, PLUS_INFINITY, UNDEFINED = range(4)
_BITS = 31
_MIXERS = (0x2C1B3C6D, 0x297A2D39, 0x45D9F3B1)


class Residue(NamedTuple):
    digits: Integers  # Its first axis has one row for each prime.
    kinds: Any = FINITE  # An array, unless every element is finite.


def _safe_prime(rng: random.Random) -> int:
    """Just under 2^31, so that a product fits in 64 bits and `_shuffled` seldom repeats."""
    divisors = np.arange(2, math.isqrt(2**_BITS) + 1)
    while True:
        p = rng.randrange(2**_BITS - 2**24, 2**_BITS) // 12 * 12 - 1
        if all(pow(2, n - 1, n) == 1 and (n % divisors).all() for n in (p, p // 2)):
            return p


class Residues:
    def __init__(self, rng: random.Random, *, has_exp: bool) -> None:
        self._rng, self._p = rng, _safe_prime(rng)
        self._primes = (self._p, self._p // 2)[: 1 + has_exp]  # Q serves only exponents.
        self._key = cache(lambda _: rng.getrandbits(64))

    def constant(self, value: Number) -> Residue:
        if isinstance(value, float):
            return self._special(MINUS_INFINITY if value < 0 else PLUS_INFINITY)
        rows = (value.numerator * pow(value.denominator, -1, m) % m for m in self._primes)
        return Residue(np.stack(list(map(scalar, rows))))

    def input(self, name: Hashable, addresses: Integers) -> Residue:
        return Residue(self._hashed(("input", name), addresses))

    def apply(self, x: Formula, *operands: Any) -> Residue:
        match x.kind:
            case "integer":
                return Residue(self._reduced(np.stack([operands[0]] * len(self._primes))))
            case "undefined":
                return self._special(UNDEFINED)
            case "choose":
                return _where(operands[0] != 0, *operands[1:])
            case "add":
                return self._add(*operands)
            case "multiply":
                return self._multiply(*operands)
            case "scale":
                return self._scale(operands[0], x.detail)
            case "maximum":
                return self._maximum(*operands, from_zero=_are_nonnegative(x))
            case "mix":
                return self._mix(*operands)
        return self._unary(x, *operands)

    def fold(self, x: Formula, terms: Residue, axis: int, count: int) -> Residue:
        shape = list(np.broadcast_shapes(terms.digits.shape[1:], np.shape(terms.kinds)))
        shape[axis] = count
        digits = np.broadcast_to(terms.digits, (len(self._primes), *shape))
        kinds: Any = np.broadcast_to(terms.kinds, shape) if np.any(terms.kinds) else FINITE
        if x.detail[0] == "add":
            kinds = np.bitwise_or.reduce(kinds, axis, keepdims=True) if np.ndim(kinds) else kinds
            return Residue(self._reduced(digits.sum(axis + 1, keepdims=True)), kinds)

        def part(start: int, end: int) -> Residue:
            where = (*[slice(None)] * axis, slice(start, end))
            return Residue(digits[:, *where], kinds[where] if np.ndim(kinds) else kinds)

        if count == 1:
            return terms
        half = count // 2
        total = self.fold(x, self.merge(x, part(0, half), part(half, 2 * half)), axis, half)
        return self.merge(x, total, part(2 * half, count)) if count % 2 else total

    def merge(self, x: Formula, a: Residue, b: Residue) -> Residue:
        if x.detail[0] == "maximum":
            return self._maximum(a, b, from_zero=_are_nonnegative(x))
        return self._add(a, b) if x.detail[0] == "add" else self._multiply(a, b)

    def take(self, table: Residue, axis: int, positions: Integers) -> Residue:
        kinds = taken(table.kinds, axis, positions) if np.ndim(table.kinds) else table.kinds
        return Residue(np.stack([taken(row, axis, positions) for row in table.digits]), kinds)

    def _special(self, kind: int) -> Residue:
        return Residue(self.constant(Fraction(0)).digits, scalar(np.int8(kind)))

    def _reduced(self, digits: Integers) -> Integers:
        for row, m in zip(digits, self._primes, strict=True):
            row -= row // m * m  # NumPy vectorises a division by a scalar, and not a remainder.
        return digits

    def _hashed(self, name: Hashable, values: Integers) -> Integers:
        bits = scrambled(values, self._key(name))
        return self._reduced(np.stack([bits, bits >> 16]) if self._primes[1:] else bits[None])

    def _add(self, a: Residue, b: Residue) -> Residue:
        return Residue(self._reduced(a.digits + b.digits), a.kinds | b.kinds)

    def _multiply(self, a: Residue, b: Residue) -> Residue:
        return Residue(self._reduced(a.digits * b.digits), _spoiled(a.kinds | b.kinds))

    def _scale(self, a: Residue, factor: Fraction) -> Residue:
        kinds = a.kinds if factor > 0 else a.kinds >> 1 | (a.kinds & 1) << 1
        return Residue(self._reduced(a.digits * self.constant(factor).digits), kinds)

    def _mix(self, weight: Residue, a: Residue, b: Residue) -> Residue:
        mixed = self._add(b, self._multiply(weight, self._add(a, self._scale(b, Fraction(-1)))))
        if not np.any(mixed.kinds):
            return mixed
        is_a, is_b = ((weight.digits[0] == n) & (weight.kinds == FINITE) for n in (1, 0))
        return _where(is_a, a, _where(is_b, b, mixed))

    def _unary(self, x: Formula, a: Residue) -> Residue:
        value, undefined = a.digits[0], (a.kinds == UNDEFINED) * UNDEFINED
        match x.kind:
            case "inverse":
                digits = np.stack(list(map(_inverse, a.digits, self._primes)))
                return Residue(digits, _spoiled(a.kinds | _compact(value == 0)))
            case "is_zero":
                even = Residue(self._hashed(x.kind, np.minimum(value, self._p - value)), undefined)
                exact = self._bit((value == 0) & (a.kinds == FINITE), undefined)
                return _where((value == 0) | (a.kinds != FINITE), exact, even)
            case "is_infinite":
                sign = MINUS_INFINITY if x.detail < 0 else PLUS_INFINITY
                return self._bit(scalar(True) & (a.kinds == sign), undefined)
            case "step":  # step(-x) = 1 - step(x).
                odd = self._hashed(x.kind, np.minimum(value, self._p - value))
                odd *= np.sign(value) * np.sign(self._p - 2 * value)
                step = self._add(Residue(odd), self.constant(Fraction(1, 2)))
                if not np.any(a.kinds):
                    return step
                return _where(
                    a.kinds == FINITE, step, self._bit(a.kinds == PLUS_INFINITY, undefined)
                )
        digits = self._hashed(x.detail, value)
        if x.detail != "exp":
            return Residue(digits, _spoiled(a.kinds))
        low, high = self._powers
        digits[0] = low[a.digits[1] & 0x7FFF] * high[a.digits[1] >> 15]
        digits = digits * (a.kinds != MINUS_INFINITY)
        return Residue(self._reduced(digits), _compact(a.kinds * (a.kinds != MINUS_INFINITY)))

    def _bit(self, truth: Any, kinds: Any) -> Residue:
        return Residue(np.stack([truth.astype(np.int64)] * len(self._primes)), kinds)

    @cached_property
    def _powers(self) -> list[Integers]:
        """Of g and of g^(2^15), each up to 2^15."""
        tables, base = [], pow(self._rng.randrange(2, self._p - 1), 2, self._p)
        for _ in range(2):
            table = np.ones(1, np.int64)
            for _ in range(15):
                table, base = np.append(table, table * base % self._p), base * base % self._p
            tables.append(table)
        return tables

    def _maximum(self, a: Residue, b: Residue, *, from_zero: bool) -> Residue:
        """Addition through a secret shuffle: associative and commutative, and nothing more."""
        total = self._shuffled(a.digits[0]) + self._shuffled(b.digits[0])
        value = self._shuffled(total - (total >= self._p) * self._p, back=True)
        digits = self._hashed("maximum", value) if self._primes[1:] else value[None]
        digits[0] = value
        result = Residue(digits, _spoiled(a.kinds | b.kinds))
        for side, other in ((a, b), (b, a)):
            is_least = (side.kinds == MINUS_INFINITY) | (from_zero and side.digits[0] == 0)
            if np.any(is_least := is_least & (side.kinds <= MINUS_INFINITY)):
                result = _where(is_least, other, result)
        return result

    def _shuffled(self, values: Integers, *, back: bool = False) -> Integers:
        """A permutation of the residues: one of 31 bits, repeated until it lands among them."""
        x = values ^ (key := self._key("shuffle") % 2**_BITS)
        for factor in reversed(_MIXERS) if back else _MIXERS:
            x = (x ^ x >> 16) * (pow(factor, -1, 2**_BITS) if back else factor) & 2**_BITS - 1
        x ^= x >> 16 ^ key
        if (outside := x >= self._p).any():
            x[outside] = self._shuffled(x[outside], back=back)
        return x


def _are_nonnegative(x: Formula) -> bool:
    return all(operand.nonnegative for operand in x.operands)


def _compact(kinds: Any) -> Any:
    return kinds.astype(np.int8) if np.any(kinds) else FINITE


def _spoiled(kinds: Any) -> Any:
    """Undefined wherever they are not finite."""
    return _compact((kinds != FINITE) * UNDEFINED)


def _where(condition: Any, a: Residue, b: Residue) -> Residue:
    kinds = np.where(condition, a.kinds, b.kinds) if np.any(a.kinds | b.kinds) else FINITE
    return Residue(np.where(condition, a.digits, b.digits), _compact(kinds))


def _inverse(values: Integers, prime: int) -> Integers:
    """By Montgomery's trick, on a tree: three products for each element. 0 counts as 1."""
    levels = [np.maximum(values.ravel(), 1)]
    while len(levels[-1]) > 1:
        levels[-1] = np.append(levels[-1], np.ones(len(levels[-1]) % 2, np.int64))
        levels.append(levels[-1][::2] * levels[-1][1::2] % prime)
    inverses = np.array([pow(int(levels.pop()[0]), -1, prime)])
    for level in reversed(levels):
        inverses = (
            inverses[: len(level) // 2, None] * level.reshape(-1, 2)[:, ::-1] % prime
        ).ravel()
    return inverses[: values.size].reshape(values.shape)
