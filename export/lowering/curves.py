"""Finding GELU in the arithmetic that exporters write for it before opset 20.

They differ in the order of their products, so it is known by its values and not by its ops: each
function of one tensor is also computed at a few points.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from export.ir.curves import erf, gelu
from export.lowering.arithmetic import unary
from export.lowering.value import Value
from qship.arrays import Array

_POINTS = np.array([-3.1, -1.7, -0.6, 0.01, 0.4, 1.3, 2.6, 50, -50])
# All are smooth, so two that agree at those points cannot part company elsewhere.
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power,
    "Erf": erf, "Tanh": np.tanh,
}  # fmt: skip
_GELUS = {approximate: gelu(_POINTS, approximate) for approximate in (False, True)}


class Curves:
    def __init__(self) -> None:
        self._known: dict[Value, tuple[Value, Array]] = {}  # Each has its argument and its values.

    def follow(self, op_type: str, inputs: Sequence[Any], result: Any) -> Any:
        """Gives the node's result, or the one op that is equal to it."""
        numbers = all(isinstance(x, Value) or (isinstance(x, np.ndarray) and not x.ndim) for x in inputs)
        if op_type not in _FUNCTIONS or not numbers or not result.is_float:
            return result
        curves = {x: self._known.get(x, (x, _POINTS)) for x in inputs if isinstance(x, Value)}
        root, *others = {root for root, _ in curves.values()}
        if others:
            return result
        values = _FUNCTIONS[op_type](*(curves[x][1] if isinstance(x, Value) else float(x) for x in inputs))
        for approximate, wanted in _GELUS.items():
            if np.allclose(values, wanted, rtol=2e-7, atol=1e-7):
                return unary("GELU", root, approximate=approximate)
        self._known[result] = root, values
        return result
