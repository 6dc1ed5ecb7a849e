"""Floating-point literals as exact fractions.

A kernel has 0.70710677 where its reference divides by `math.sqrt(2)`. So a literal counts as any
simple fraction, or product of literals met before, that is within `CLOSE` of it.
"""

import itertools
import math
from fractions import Fraction

CLOSE = 2**-22
INFINITE = 1e30  # From here on, a literal is a stand-in for infinity.
LOG2_E = Fraction(math.log2(math.e))
_MOST_FACTORS = 12


class Constants:
    def __init__(self) -> None:
        self._met = [LOG2_E]
        self._exact: dict[float, Fraction] = {}
        self.has_stand_in = False

    def exact(self, literal: float) -> Fraction | float:
        """An infinity or a NaN stays a float."""
        if not abs(literal) < INFINITE:
            self.has_stand_in |= math.isfinite(literal)
            return literal * math.inf
        if (size := abs(literal)) not in self._exact:
            self._exact[size] = self._snapped(size)
        return self._exact[size] * (1 if literal > 0 else -1)

    def _snapped(self, size: float) -> Fraction:
        def is_close(other: Fraction | float) -> bool:
            return abs(float(other) - size) <= size * CLOSE

        if size == int(size) or (math.frexp(size)[0] * 2**12).is_integer():
            return Fraction(size)
        short = Fraction(f"{size:.3g}")
        whole = Fraction(1, round(1 / max(size, 2**-20)) or 1)
        simple = [short, Fraction(size).limit_denominator(100), whole]
        if found := next(filter(is_close, [*self._met, *simple]), None):
            return self._noted(found)
        factors = [Fraction(1), *(f for c in self._met[:_MOST_FACTORS] for f in (c, 1 / c))]
        pairs = list(itertools.combinations_with_replacement([(float(f), f) for f in factors], 2))
        # A plain product is preferred, as half of the root of 2 is not its exact inverse.
        for scaled, ((a, exact_a), (b, exact_b)) in itertools.product((False, True), pairs):
            if is_close(a * b * 2.0 ** (power := scaled * round(math.log2(size / a / b)))):
                return exact_a * exact_b * Fraction(2) ** power
        return self._noted(Fraction(size))

    def _noted(self, value: Fraction) -> Fraction:
        if value not in self._met:
            self._met.append(value)
        return value
