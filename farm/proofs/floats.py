"""Real numbers as float64, to see how large a difference is."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from scipy import special

from farm.proofs.evaluation import Integers, scalar, taken
from farm.proofs.formulas import Formula, Number

_COMBINERS: dict[str, np.ufunc] = {"add": np.add, "multiply": np.multiply, "maximum": np.maximum}


class Floats:
    def __init__(self, inputs: Callable[[Hashable, Integers], Any]) -> None:
        self.input, self.take = inputs, taken

    def constant(self, value: Number) -> Any:
        return scalar(float(value))

    def apply(self, x: Formula, *operands: Any) -> Any:
        match x.kind:
            case "integer":
                return operands[0].astype(float)
            case "undefined":
                return scalar(np.nan)
            case "choose":
                return np.where(*operands)
            case "scale":
                return operands[0] * float(x.detail)
            case "inverse":
                return 1 / operands[0]
            case "function" if x.detail == "log":  # Of what has underflowed, it would mislead.
                return np.where(operands[0] < 1e-300, np.nan, np.log(operands[0]))
            case "function":
                return (special.erf if x.detail == "erf" else getattr(np, x.detail))(*operands)
            case "step":
                return np.heaviside(operands[0], 0.5)
            case "is_zero" | "is_infinite":
                return (operands[0] == (x.detail or 0)).astype(float)
            case "mix":
                weight, a, b = operands
                return np.where(weight == 1, a, np.where(weight == 0, b, b + weight * (a - b)))
        return _COMBINERS[x.kind](*operands)

    def fold(self, x: Formula, terms: Any, axis: int, count: int) -> Any:
        whole = np.broadcast_to(terms, (*terms.shape[:axis], count, *terms.shape[axis + 1 :]))
        return _COMBINERS[x.detail[0]].reduce(whole, axis, keepdims=True)

    def merge(self, x: Formula, a: Any, b: Any) -> Any:
        return _COMBINERS[x.detail[0]](a, b)
