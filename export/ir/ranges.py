"""The least and the greatest value that each tensor can hold, by interval arithmetic.

A float is taken to be finite unless an infinite constant, a logarithm or a stated input range makes it
otherwise. An int32 that may have overflowed gets the bounds `WRAPPED`.
"""

import math
from collections.abc import Callable
from itertools import permutations
from typing import TypeAlias

import numpy as np

from export.ir.graph import Graph, Op, Tensor
from export.ir.ops import Trait

Bounds: TypeAlias = tuple[float, float]
LARGEST_FLOAT = float(np.finfo(np.float32).max)
LARGEST_EXACT = 2**24  # Up to here, float32 holds every whole number.
LARGEST_INT32 = 2**31 - 1
FINITE: Bounds = (-LARGEST_FLOAT, LARGEST_FLOAT)
WRAPPED: Bounds = (-(2.0**63), 2.0**63)
_ROOM_FOR_OFFSETS = 2**16


class Ranges:
    """It follows a graph that is still growing.

    With `likely`, the bounds are usual ones and no proof. Inputs keep to their stated ranges, integers
    stay clear of the very ends of int32, and a float is cast to an integer only where it is precise to 1.
    """

    def __init__(self, graph: Graph, likely: bool = False) -> None:
        self._graph, self._likely, self._done = graph, likely, 0
        self._bounds: dict[Tensor, Bounds] = {}
        self._producers: dict[Tensor, Op] = {}

    def __getitem__(self, tensor: Tensor) -> Bounds:
        while tensor.data is None and tensor not in self._bounds and self._done < len(self._graph.ops):
            op = self._graph.ops[self._done]
            self._bounds.update(dict.fromkeys(op.outputs, self._of_op(op)))
            self._producers[op.output] = op
            self._done += 1
        return self._known(tensor)

    def magnitude(self, tensor: Tensor) -> float:
        return _magnitude(self[tensor])

    def _known(self, tensor: Tensor) -> Bounds:
        if tensor not in self._bounds:
            self._bounds[tensor] = self._of_input(tensor) if tensor.data is None else _of_constant(tensor)
        return self._bounds[tensor]

    def _of_input(self, tensor: Tensor) -> Bounds:
        low, high = _of_type(tensor.dtype)
        if not self._likely:
            return low, high
        if stated := self._graph.input_ranges.get(tensor):
            return stated if tensor.dtype == "float32" else (max(low, stated[0]), min(high, stated[1]))
        return (low + _ROOM_FOR_OFFSETS, high - _ROOM_FOR_OFFSETS) if tensor.dtype == "int32" else (low, high)

    def _of_op(self, op: Op) -> Bounds:
        dtype, operands = op.output.dtype, [self._known(tensor) for tensor in op.carried]
        if op.code == "CAST" and op.data.dtype == "float32":
            limit = LARGEST_EXACT if self._likely else LARGEST_INT32
            low, high = (math.trunc(np.clip(x * (1 + 1e-6), -limit, limit)) for x in operands[0])
            return min(low, 0), max(high, 0)  # NaN becomes 0.
        if dtype == "int32" and (known := self._of_division_undone(op)):
            return known
        found = None if dtype == "bool" or op.output.quantisation else _apply(op, operands)
        if found is None or any(map(math.isnan, found)):
            return _of_type(dtype)
        if op.activation in ("RELU", "RELU6"):
            found = _RULES[op.activation](found)
        if dtype == "int32":
            return found if found[0] >= -LARGEST_INT32 - 1 and found[1] <= LARGEST_INT32 else WRAPPED
        if op.code == "LOG" or any(math.isinf(_magnitude(each)) for each in operands):
            return found
        return _clipped(found, *FINITE)

    def _of_division_undone(self, op: Op) -> Bounds | None:
        """`x / y * y` is within x, and x less that is within y too. The bounds of the terms show neither."""
        product = self._producers.get(op.inputs[1]) if op.code == "SUB" else op
        for quotient, y in permutations(product.inputs) if product and product.code == "MUL" else ():
            division = self._producers.get(quotient)
            if division and division.code == "DIV" and _same(division.inputs[1], y):
                within = _hull(self._known(division.data), (0, 0))
                if op is product:
                    return within
                if _same(division.data, op.data):
                    most = max(_magnitude(self._known(y)) - 1, 0)
                    return _clipped(within, -most, most)
        return None


def _same(a: Tensor, b: Tensor) -> bool:
    return a is b or (a.data is not None and b.data is not None and np.array_equal(a.data, b.data))


def _of_type(dtype: str) -> Bounds:
    if dtype == "bool":
        return 0, 1
    return FINITE if dtype.startswith("float") else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _of_constant(tensor: Tensor) -> Bounds:
    """fmin and fmax pass over NaN, and give it only if there is nothing else."""
    low, high = (float(pick.reduce(tensor.values, None)) if tensor.size else 0 for pick in (np.fmin, np.fmax))
    return (0, 0) if math.isnan(low) else (low, high)


def _apply(op: Op, operands: list[Bounds]) -> Bounds | None:
    x = operands[0]
    match op.code:
        case "MUL" if op.inputs[0] is op.inputs[1]:
            return _product(_absolute(x), _absolute(x))
        case "DIV" if op.output.dtype == "int32":
            least = max(_absolute(operands[1])[0], 1)
            low, high = _product(x, (-1 if operands[1][0] < 0 else 0, 1))
            return -(-low // least), high // least
        case "FLOOR_MOD":
            (low, high), gap = operands[1], op.output.dtype == "int32"
            return min(low + gap, 0), max(high - gap, 0)
        case code if code in _RULES:
            return _RULES[code](*operands)
        case "SUM" | "CUMSUM":
            count = math.prod(op.data.shape[axis] for axis in op.inputs[1].values.ravel())
            return _product(x, (op.code == "SUM", count))
        case "ARG_MAX" | "ARG_MIN":
            return 0, op.data.shape[op.inputs[1].values.item()] - 1
        case "BATCH_MATMUL":
            return _product(_product(*operands), (1, max(op.data.shape[-2:])))
        case "FULLY_CONNECTED" if op.inputs[1].data is not None and (x[0] >= 0 or x[1] <= LARGEST_INT32):
            weights, bias = _of_constant(op.inputs[1]), _of_constant(op.inputs[-1])
            return _RULES["ADD"](_product(_product(x, weights), (1, op.inputs[1].shape[1])), bias)
        case "PAD":
            return _hull(x, (0, 0))
    return _hull(*operands) if op.has(Trait.MOVES | Trait.SELECTS) or op.code in _AVERAGING else None


def _magnitude(x: Bounds) -> float:
    return max(-x[0], x[1])


def _hull(*parts: Bounds) -> Bounds:
    return min(low for low, _ in parts), max(high for _, high in parts)


def _clipped(x: Bounds, low: float, high: float) -> Bounds:
    return min(max(x[0], low), high), min(max(x[1], low), high)


def _absolute(x: Bounds) -> Bounds:
    return max(x[0], -x[1], 0), _magnitude(x)


def _product(x: Bounds, y: Bounds) -> Bounds:
    corners = [a * b if a and b else 0 for a in x for b in y]
    return min(corners), max(corners)


def _quotient(x: Bounds, y: Bounds) -> Bounds:
    low, high = (1 / end if end else LARGEST_FLOAT * side for end, side in ((y[1], -1), (y[0], 1)))
    return _product(x, FINITE if y[0] < 0 < y[1] else (low, high))


def _logarithm(x: Bounds) -> Bounds:
    low, high = (math.log(end) if end > 0 else -math.inf for end in x)
    return low, high


def _power(x: Bounds, y: Bounds) -> float:
    """The largest magnitude."""
    return math.exp(min(_product(_logarithm(_absolute(x)), y)[1], 89))


_AVERAGING = ("MEAN", "AVERAGE_POOL_2D", "RESIZE_BILINEAR", "CAST")
_RULES: dict[str, Callable[..., Bounds]] = {
    "ADD": lambda x, y: (x[0] + y[0], x[1] + y[1]),
    "SUB": lambda x, y: (x[0] - y[1], x[1] - y[0]),
    "MUL": _product,
    "DIV": _quotient,
    "MAXIMUM": lambda x, y: (max(x[0], y[0]), max(x[1], y[1])),
    "MINIMUM": lambda x, y: (min(x[0], y[0]), min(x[1], y[1])),
    "NEG": lambda x: (-x[1], -x[0]),
    "ABS": _absolute,
    "ZEROS_LIKE": lambda x: (0, 0),
    "RELU": lambda x: _clipped(x, 0, math.inf),
    "RELU6": lambda x: _clipped(x, 0, 6),
    "LOG": _logarithm,
    "EXP": lambda x: (math.exp(min(x[0], 88)), math.exp(min(x[1], 89))),
    "SQRT": lambda x: (math.sqrt(max(x[0], 0)), math.sqrt(max(x[1], 0))),
    "POW": lambda x, y: (0 if x[0] >= 0 else -_power(x, y), _power(x, y)),
    "RSQRT": lambda x: (0, LARGEST_FLOAT),
    "LOG_SOFTMAX": lambda x: (x[0] - x[1] - 32, 0),
    **dict.fromkeys(("FLOOR", "CEIL", "ROUND"), lambda x: (float(np.floor(x[0])), float(np.ceil(x[1])))),
    **dict.fromkeys(("LOGISTIC", "SOFTMAX"), lambda x: (0, 1)),
    **dict.fromkeys(("TANH", "SIN", "COS"), lambda x: (-1, 1)),
}
