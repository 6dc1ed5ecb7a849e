"""Symbolic integers: addresses, masks and loop counts.

An `Index` is a sum of atoms with integer factors, and knows bounds on its value. A condition is an
index that is 0 or 1. Equal expressions are one object. A remainder is written `a - c * (a // c)`,
so that taking an offset apart and putting it together again cancels.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, Literal

from farm.proofs.outcomes import Unknown

Kind = Literal[
    "variable", "floor", "quotient", "product", "minimum", "choice", "lookup", "nonnegative", "all",
    "or",
]  # fmt: skip
_LIMIT = 2**62  # So that NumPy's int64 holds every value.
_serials = itertools.count()


class Atom:
    """A variable, or an operation that is not linear."""

    def __init__(
        self, kind: Kind, operands: tuple["Index", ...], detail: Any, low: int, high: int
    ) -> None:
        self.kind, self.operands, self.detail = kind, operands, detail
        self.low, self.high, self.serial = low, high, next(_serials)
        self.free: frozenset[Atom] = variables_of(operands) if operands else frozenset([self])
        self.depth: int = max((operand.depth + 1 for operand in operands), default=0)

    @property
    def index(self) -> "Index":
        return _index(((self, 1),), 0)


class Index:
    def __init__(self, terms: tuple[tuple[Atom, int], ...], shift: int) -> None:
        self.terms, self.shift, self.serial = terms, shift, next(_serials)
        self.free = variables_of(atom for atom, _ in terms)
        self.depth = max((atom.depth for atom, _ in terms), default=0)
        self.low, self.high = _bounds(dict(terms), shift)
        if max(-self.low, self.high) >= _LIMIT:
            raise Unknown("an integer may pass 62 bits")

    @property
    def atom(self) -> Atom | None:
        """The atom that it is, if it is nothing more."""
        is_plain = len(self.terms) == 1 and self.terms[0][1] == 1 and not self.shift
        return self.terms[0][0] if is_plain else None

    def __int__(self) -> int:
        if self.low != self.high:
            raise Unknown("a size or a step is not a constant")
        return self.low

    def __add__(self, other: "Index | int") -> "Index":
        other = index(other)
        return linear([*self.terms, *other.terms], self.shift + other.shift)

    def __mul__(self, other: "Index | int") -> "Index":
        a, b = sorted((self, index(other)), key=lambda side: (bool(side.terms), side.serial))
        if not a.terms:
            return linear([(atom, k * a.shift) for atom, k in b.terms], a.shift * b.shift)
        corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
        return _atom("product", (a, b), None, min(corners), max(corners))

    def __floordiv__(self, other: "Index | int") -> "Index":
        if (divisor := index(other)).low <= 0:
            raise Unknown("an integer divisor may not be positive")
        if not divisor.terms:
            return _floor(self, divisor.shift)
        corners = [x // y for x in (self.low, self.high) for y in (divisor.low, divisor.high)]
        return _atom("quotient", (self, divisor), None, min(corners), max(corners))

    def __mod__(self, other: "Index | int") -> "Index":
        return self - self // other * other

    def __neg__(self) -> "Index":
        return self * -1

    def __sub__(self, other: "Index | int") -> "Index":
        return self + -other

    def __rsub__(self, other: int) -> "Index":
        return -self + other

    __radd__, __rmul__ = __add__, __mul__

    def __ge__(self, other: "Index | int") -> "Index":
        return _nonnegative(self - other)

    def __gt__(self, other: "Index | int") -> "Index":
        return self >= other + 1

    def __le__(self, other: "Index | int") -> "Index":
        return index(other) >= self

    def __lt__(self, other: "Index | int") -> "Index":
        return index(other) > self

    def equals(self, other: "Index | int") -> "Index":
        gap = self - other
        if gap.terms and gap.shift % math.gcd(*(k for _, k in gap.terms)):
            return FALSE
        return (gap >= 0) & (gap <= 0)

    def __and__(self, other: "Index") -> "Index":
        return all_of([self, other])

    def __or__(self, other: "Index") -> "Index":
        return ~(~self & ~other)

    def __invert__(self) -> "Index":
        if (atom := self.atom) and atom.kind == "nonnegative":
            return atom.operands[0] < 0
        return 1 - self

    def __bool__(self) -> bool:
        raise TypeError("a symbolic condition has no truth value")


def variables_of(parts: Iterable[Any]) -> frozenset[Atom]:
    return frozenset[Atom]().union(*(part.free for part in parts))


def _interval(factors: Mapping[Atom, int], low: int, high: int) -> tuple[int, int]:
    for atom, k in factors.items():
        low += k * (atom.low if k > 0 else atom.high)
        high += k * (atom.high if k > 0 else atom.low)
    return low, high


def _bounds(factors: dict[Atom, int], shift: int) -> tuple[int, int]:
    """Interval arithmetic, which also knows a remainder when it sees one."""
    plain, low, high = _interval(factors, shift, shift), shift, shift
    floors = [atom for atom in factors if atom.kind == "floor"]
    for atom in sorted(floors, key=lambda atom: (atom.depth, atom.detail), reverse=True):
        ratio, terms, start = atom.detail, atom.operands[0].terms, atom.operands[0].shift
        for finer in floors:  # a // 12 is (a // 4) // 3.
            divides = atom.detail > finer.detail and atom.detail % finer.detail == 0
            if finer.operands == atom.operands and divides and atom.detail // finer.detail < ratio:
                ratio, terms, start = atom.detail // finer.detail, ((finer, 1),), 0
        times, odd = divmod(factors[atom], ratio)
        if not odd and any(factors.get(part, 0) * k * times < 0 for part, k in terms):
            factors[atom] = 0  # It is `times * (dividend - remainder)`.
            for part, k in terms:
                factors[part] = factors.get(part, 0) + k * times
            low += times * start - max(0, times * (ratio - 1))
            high += times * start - min(0, times * (ratio - 1))
    low, high = _interval(factors, low, high)
    return max(low, plain[0]), min(high, plain[1])


_index = cache(Index)


def index(value: Index | int) -> Index:
    return value if isinstance(value, Index) else _index((), int(value))


FALSE, TRUE = index(0), index(1)


def linear(terms: Iterable[tuple[Atom, int]], shift: int = 0) -> Index:
    factors: dict[Atom, int] = {}
    for atom, k in terms:
        factors[atom] = factors.get(atom, 0) + k
    kept = sorted((term for term in factors.items() if term[1]), key=lambda term: term[0].serial)
    return _index(tuple(kept), shift)


def variable(low: int, high: int) -> Index:
    """A new one, unless it could have only one value."""
    return index(low) if low >= high else Atom("variable", (), None, low, high).index


@cache
def _atom(kind: Kind, operands: tuple[Index, ...], detail: Hashable, low: int, high: int) -> Index:
    return index(low) if low == high else Atom(kind, operands, detail, low, high).index


def _split(a: Index, divisor: int) -> tuple[Index, Index]:
    """(q, r) with a = divisor * q + r, where q takes every term that it can."""
    whole = linear([(atom, k // divisor) for atom, k in a.terms if k % divisor == 0])
    whole += a.shift // divisor
    return whole, a - whole * divisor


@cache
def _floor(a: Index, divisor: int) -> Index:
    if a.low >= 0 and 1 < (factor := math.gcd(a.shift, *(k for _, k in a.terms))) < divisor:
        plain = -(-divisor // factor)  # Compilers divide by multiplying and shifting.
        if (factor * plain - divisor) * (a.high // factor) < divisor:
            return _floor(_split(a, factor)[0], plain)
    whole, rest = _split(a, divisor)
    low, high = rest.low // divisor, rest.high // divisor
    if low == high:
        return whole + low
    for common in sorted({math.gcd(k, divisor) for _, k in rest.terms} - {1}, reverse=True):
        coarse, fine = _split(rest, common)
        if fine.low // common == fine.high // common:  # The small terms never carry.
            return whole + _floor(coarse + fine.low // common, divisor // common)
    if (inner := (rest - rest.shift).atom) and inner.kind == "floor":
        return whole + _floor(inner.operands[0] + rest.shift * inner.detail, divisor * inner.detail)
    return whole + _atom("floor", (rest,), divisor, low, high)


@cache
def _nonnegative(a: Index) -> Index:
    if a.low >= 0 or a.high < 0:
        return index(a.low >= 0)
    for side in (a, -a - 1):  # Compilers test two signs at once.
        if side.atom and side.atom.kind == "or":
            neither = all_of(operand >= 0 for operand in side.atom.operands)
            return neither if side is a else ~neither
    choices = [(atom, k) for atom, k in a.terms if atom.kind == "choice"]
    if len(choices) == 1:
        [(atom, k)] = choices
        condition, *arms = atom.operands
        return choice(condition, *(a + (arm - atom.index) * k >= 0 for arm in arms))
    common = math.gcd(*(k for _, k in a.terms))
    return _atom("nonnegative", (a // common,), None, 0, 1)


def conjuncts(condition: Index) -> tuple[Index, ...]:
    atom = condition.atom
    return atom.operands if atom and atom.kind == "all" else (condition,)


def all_of(conditions: Iterable[Index]) -> Index:
    parts = {part for condition in conditions for part in conjuncts(condition)} - {TRUE}
    if FALSE in parts or len(parts) < 2:
        return FALSE if FALSE in parts else next(iter(parts), TRUE)
    return _atom("all", tuple(sorted(parts, key=lambda part: part.serial)), None, 0, 1)


def within(coordinates: Iterable[Index], sizes: Iterable[Index | int]) -> Index:
    return all_of((i >= 0) & (i < size) for i, size in zip(coordinates, sizes, strict=True))


def choice(condition: Index, a: Index, b: Index) -> Index:
    if condition.low == condition.high or a is b:
        return a if condition.low else b
    if not (a - b).terms:
        return b + condition * (a - b)
    if b is FALSE and a.low >= 0 and a.high <= 1:
        return condition & a
    return _atom("choice", (condition, a, b), None, min(a.low, b.low), max(a.high, b.high))


def minimum(a: Index, b: Index) -> Index:
    if (gap := a - b).low >= 0 or gap.high <= 0:
        return b if gap.low >= 0 else a
    return _atom("minimum", (a, b), None, min(a.low, b.low), min(a.high, b.high))


def maximum(a: Index, b: Index) -> Index:
    return -minimum(-a, -b)


def bitwise_or(a: Index, b: Index) -> Index:
    if not (a.terms or b.terms):
        return index(a.shift | b.shift)
    for high, low in ((a, b), (b, a)):
        if low.low >= 0 and high % 2 ** low.high.bit_length() is FALSE:
            return a + b
    size = 2 ** max(a.high, b.high, -a.low, -b.low).bit_length()
    return _atom("or", (a, b), None, -size * (min(a.low, b.low) < 0), size - 1)


def masked(a: Index, mask: int) -> Index:
    """Its bitwise and with a constant, run by run of the mask's ones."""
    if not (lowest := mask & -mask):
        return FALSE
    above = (mask + lowest) & -(mask + lowest)  # The next zero, if there is one.
    return (a % above if above else a) - a % lowest + masked(a, (mask + lowest) - above)


def exclusive_or(a: Index, mask: int) -> Index:
    return a + mask - 2 * masked(a, mask)


def lookup(table: int, address: Index, low: int, high: int) -> Index:
    """An element of an input of integers."""
    return _atom("lookup", (address,), table, low, high)


def truncated(a: Index, divisor: Index) -> Index:
    """The quotient rounded towards zero, as a GPU's is."""
    return (a + (a < 0) * (divisor - 1)) // divisor


def wrapped(a: Index, bits: int) -> Index:
    """As a signed integer of so many bits holds it. One bit is 0 or 1."""
    if bits >= 64:
        return a
    least = -(2 ** (bits - 1)) if bits > 1 else 0
    return a if least <= a.low and a.high < least + 2**bits else (a - least) % 2**bits + least


def ravel(coordinates: Iterable[Index], shape: Iterable[Index | int]) -> Index:
    flat = FALSE
    for coordinate, size in zip(coordinates, shape, strict=True):
        flat = flat * size + coordinate
    return flat


def unravel(flat: Index, shape: tuple[int, ...]) -> tuple[Index, ...]:
    return tuple(flat // math.prod(shape[k + 1 :]) % size for k, size in enumerate(shape))


def atoms_in(*indices: Index) -> Iterator[Atom]:
    seen, todo = set[Atom](), list(indices)
    while todo:
        for atom, _ in todo.pop().terms:
            if atom not in seen:
                seen.add(atom)
                todo += atom.operands
                yield atom


def binding(variables: Iterable[Index], values: Iterable[Index]) -> dict[Atom, Index]:
    """Less the variables that could have only one value, and so are constants."""
    return {v.atom: value for v, value in zip(variables, values, strict=True) if v.atom}


def substitution(values: Mapping[Atom, Index]) -> Callable[[Index], Index]:
    """A function that puts these in place of their atoms, and simplifies."""
    touched = variables_of(values)

    @cache
    def of_atom(atom: Atom) -> Index:
        if atom in values or not atom.operands or touched.isdisjoint(atom.free):
            return values.get(atom, atom.index)
        return worked_out(atom, list(map(of_index, atom.operands)), _ON_INDICES)

    def of_index(a: Index) -> Index:
        parts = [(of_atom(atom), k) for atom, k in a.terms]
        terms = [(atom, j * k) for part, k in parts for atom, j in part.terms]
        return linear(terms, a.shift + sum(part.shift * k for part, k in parts))

    return of_index


def worked_out(atom: Atom, operands: list[Any], others: Mapping[Kind, Callable[..., Any]]) -> Any:
    """An atom's operation on indices or arrays. `others` has those that Python has no sign for."""
    match atom.kind:
        case "floor":
            return operands[0] // atom.detail
        case "quotient":
            return operands[0] // operands[1]
        case "product":
            return operands[0] * operands[1]
        case "lookup":
            return others["lookup"](atom.detail, *operands, atom.low, atom.high)
    return others[atom.kind](*operands)


_ON_INDICES: dict[Kind, Callable[..., Index]] = {
    "minimum": minimum,
    "or": bitwise_or,
    "choice": choice,
    "lookup": lookup,
    "nonnegative": _nonnegative,
    "all": lambda *parts: all_of(parts),
}


def assuming(condition: Index, a: Index) -> Index:
    """An index that equals `a` wherever the condition holds, and may be simpler."""
    if not a.depth:
        return a
    known = dict.fromkeys(conjuncts(condition), TRUE)
    known |= {~part: FALSE for part in known}
    return substitution({part.atom: truth for part, truth in known.items() if part.atom})(a)
