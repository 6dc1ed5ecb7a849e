"""Says in words how two formulas differ, by the constants that only one of them has."""

from collections.abc import Iterator
from fractions import Fraction

from farm.proofs import ttir
from farm.proofs.formulas import Formula, affine, walk
from farm.schema.proofs import number

Feature = tuple[str, Fraction]  # A verb, with its constant.
_ADDS, _CROSSES, _EQUALS = "adds", "crosses", "equals"


class Lines:
    """The first line of a kernel that has each feature."""

    def __init__(self) -> None:
        self._places: dict[Feature, str] = {}

    def note(self, op: ttir.Op, x: Formula) -> None:
        while x.kind == "choose":
            x = x.operands[1]
        cuts = x.detail if x.kind == "pieces" else ()
        features = [(verb, cut) for cut in cuts for verb in (_CROSSES, _EQUALS)]
        for feature in [*features, *(feature for feature, _ in _features([x]))]:
            self._places.setdefault(feature, op.place)

    def difference(self, want: Formula, got: Formula) -> str:
        """Empty if their constants do not show it."""
        ours, theirs = (dict(sorted(_features(list(walk(x))), key=_rank)) for x in (got, want))
        for feature in (feature for feature in ours if feature not in theirs):
            return f"{self._places.get(feature) or 'it'} {_sentence(feature, ours[feature])}"
        for feature in (feature for feature in theirs if feature not in ours):
            return f"only the reference {_sentence(feature, theirs[feature])}"
        return ""


def gates(parts: list[Formula]) -> Iterator[tuple[Formula, Formula, Fraction]]:
    """Each comparison, with its subject and the value of that at which it changes."""
    for x in parts:
        if x.kind in ("step", "is_zero"):
            subject, slope, shift = affine(x.operands[0])
            yield x, subject, -shift / slope


def _features(parts: list[Formula]) -> Iterator[tuple[Feature, Formula]]:
    compared = set()
    for gate, subject, cut in gates(parts):
        compared.add(gate.operands[0])
        yield (_CROSSES if gate.kind == "step" else _EQUALS, cut), subject
    for x in parts:
        if x.kind == "add" and x not in compared and isinstance(x.operands[1].value, Fraction):
            yield (_ADDS, x.operands[1].value), x.operands[0]


def _rank(item: tuple[Feature, Formula]) -> tuple[int, Fraction]:
    """Comparisons come first, and then the smallest constants, which are epsilons."""
    (verb, constant), _ = item
    return (_CROSSES, _EQUALS, _ADDS).index(verb), abs(constant)


def _sentence(feature: Feature, subject: Formula) -> str:
    verb, constant = feature[0], number(float(feature[1]))
    if verb == _ADDS:
        return f"adds {constant} to {_name(subject)}"
    return f"changes its formula where {_name(subject)} {verb} {constant}"


def _name(x: Formula) -> str:
    inner = x.operands[0] if x.operands else None
    match x.kind:
        case "input" if isinstance(x.detail, str):
            return f"an element of {x.detail}"
        case "choose":
            return _name(x.operands[1])
        case "function" if x.detail == "sqrt" and any(y.kind == "fold" for y in walk(x)):
            return "the norm"
        case "scale" if inner and _name(inner) == "a sum" and 0 < x.detail < 1:
            return "a mean"
        case "fold":
            return {"add": "a sum", "multiply": "a product", "maximum": "a maximum"}[x.detail[0]]
    return "a value"
