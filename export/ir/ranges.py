"""The least and the greatest value that each tensor can hold, by interval arithmetic.

A float is taken to be finite unless an infinite constant, a logarithm or a stated input range makes it
otherwise. An int32 that may have overflowed gets the bounds `WRAPPED`.
"""

import math
from itertools import permutations

import numpy as np

from export.ir.graph import Graph, Op, Tensor
from export.ir.intervals import FINITE, LARGEST_EXACT, LARGEST_INT32, Bounds, clipped, extent, hull, magnitude
from export.ir.shapes import numbers
from export.ir.sizes import largest, smallest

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
        if tensor.sizes:
            return self._known(tensor)
        while tensor.data is None and tensor not in self._bounds and self._done < len(self._graph.ops):
            op = self._graph.ops[self._done]
            if op.code == "SCAN":  # A loop's states and results are as unknown as inputs.
                self._bounds[op.output] = 0, largest(numbers(op.inputs[0])[0]) - 1
            elif op.code != "END_SCAN":
                self._bounds.update(dict.fromkeys(op.outputs, self._of_op(op)))
            self._producers[op.output] = op
            self._done += 1
        return self._known(tensor)

    def magnitude(self, tensor: Tensor) -> float:
        return magnitude(self[tensor])

    def _known(self, tensor: Tensor) -> Bounds:
        if tensor not in self._bounds:
            self._bounds[tensor] = self._of_input(tensor) if tensor.data is None else extent(tensor.data)
        return self._bounds[tensor]

    def _of_input(self, tensor: Tensor) -> Bounds:
        if tensor.sizes:
            return min(map(smallest, tensor.sizes)), max(map(largest, tensor.sizes))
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
        found = None if dtype == "bool" or op.output.quantisation else op.bounds(*operands)
        if found is None:
            return _of_type(dtype)
        if dtype == "int32":
            return found if found[0] >= -LARGEST_INT32 - 1 and found[1] <= LARGEST_INT32 else WRAPPED
        if op.code == "LOG" or any(math.isinf(magnitude(each)) for each in operands):
            return found
        return clipped(found, *FINITE)

    def _of_division_undone(self, op: Op) -> Bounds | None:
        """`x / y * y` is within x, and x less that is within y too. The bounds of the terms show neither."""
        product = self._producers.get(op.inputs[1]) if op.code == "SUB" else op
        if product is None or product.code != "MUL":
            return None
        for quotient, y in permutations(product.inputs):
            division = self._producers.get(quotient)
            if division and division.code == "DIV" and _same(division.inputs[1], y):
                within = hull(self._known(division.data), (0, 0))
                if op is product:
                    return within
                if _same(division.data, op.data):
                    most = max(magnitude(self._known(y)) - 1, 0)
                    return clipped(within, -most, most)
        return None


def _same(a: Tensor, b: Tensor) -> bool:
    return a is b or (a.data is not None and b.data is not None and np.array_equal(a.data, b.data))


def _of_type(dtype: str) -> Bounds:
    if dtype == "bool":
        return 0, 1
    return FINITE if dtype.startswith("float") else (np.iinfo(dtype).min, np.iinfo(dtype).max)
