"""What a buffer holds at one point of a plan."""

from collections.abc import Callable
from dataclasses import dataclass

from farm.proofs.formulas import UNWRITTEN
from farm.proofs.indices import FALSE, TRUE, Index
from farm.proofs.outcomes import Unknown
from farm.proofs.scalars import Value


@dataclass(frozen=True, eq=False)
class Contents:
    """Functions of an address. Nothing is worked out until it is asked for."""

    read: Callable[[Index], Value]
    is_written: Callable[[Index], Value] = lambda _: TRUE


FRESH = Contents(lambda _: UNWRITTEN, lambda _: FALSE)


def unknown(reason: str) -> Contents:
    def read(_: Index) -> Value:
        raise Unknown(reason)

    return Contents(read)
