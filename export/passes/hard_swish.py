"""Find x * clip(x + 3, 0, 6) / 6 in whichever order it is spelled, and make it one HARD_SWISH."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from export.ir.graph import Graph, Op, Tensor
from export.ir.ops import CLAMPS

_LONGEST_GATE = 6  # In ops.


class _Gate(NamedTuple):
    """It is clip(slope * x + shift, low, high)."""

    slope: float = 1.0
    shift: float = 0.0
    low: float = -math.inf
    high: float = math.inf

    def times(self, factor: float) -> "_Gate":
        return _Gate(*(factor * part for part in self))

    def plus(self, amount: float) -> "_Gate":
        return _Gate(self.slope, self.shift + amount, self.low + amount, self.high + amount)

    def clipped(self, low: float, high: float) -> "_Gate":
        return _Gate(self.slope, self.shift, *np.clip([self.low, self.high], low, high).tolist())


_HARD_SIGMOID = _Gate(1 / 6, 0.5, 0.0, 1.0)


def find_hard_swish(graph: Graph) -> Counter[str]:
    producers, found = graph.producers(), 0

    def unscaled(tensor: Tensor) -> tuple[Tensor, float]:
        op = producers.get(tensor)
        if op and op.code in ("MUL", "DIV") and op.activation == "NONE" and (step := _with_number(op)):
            return step[0], step[1] if op.code == "MUL" else 1 / step[1]
        return tensor, 1.0

    def gate_of(tensor: Tensor, x: Tensor, room: int = _LONGEST_GATE) -> _Gate | None:
        if tensor is x:
            return _Gate()
        if not room or not (op := producers.get(tensor)):
            return None
        if op.code in CLAMPS:
            gate = gate_of(op.data, x, room - 1)
            return gate and gate.clipped(*CLAMPS[op.code])
        if (step := _with_number(op)) and (gate := gate_of(step[0], x, room - 1)):
            return _changed(gate, op.code, step[1]).clipped(*CLAMPS[op.activation])
        return None

    for op in graph.ops:
        if op.code not in ("MUL", "DIV") or op.output.dtype != "float32":
            continue
        result, outer = unscaled(op.output)
        product = producers.get(result)
        if not product or product.code != "MUL" or product.activation != "NONE":
            continue
        orders = product.inputs, product.inputs[::-1]
        for (x, inner), gated in [(each, b) for a, b in orders for each in ((a, 1.0), unscaled(a))]:
            gate = gate_of(gated, x)
            if gate and np.allclose(gate.times(outer * inner), _HARD_SIGMOID, rtol=3e-7, atol=0):
                op.code, op.inputs, op.options, found = "HARD_SWISH", [x], {}, found + 1
                break
    return Counter({"hard-swish found": found})


def _with_number(op: Op) -> tuple[Tensor, float] | None:
    """Splits the operands of arithmetic on a tensor and one finite number. A factor must be positive."""
    if op.code not in ("ADD", "SUB", "MUL", "DIV", "MINIMUM", "MAXIMUM"):
        return None
    x, number = op.inputs if op.code in ("SUB", "DIV") or op.inputs[0].data is None else op.inputs[::-1]
    if number.data is None or number.size != 1 or x.shape != op.output.shape:
        return None
    value = float(number.data.item())
    return (x, value) if math.isfinite(value) and (value > 0 or op.code not in ("MUL", "DIV")) else None


def _changed(gate: _Gate, code: str, number: float) -> _Gate:
    if code in ("MUL", "DIV"):
        return gate.times(number if code == "MUL" else 1 / number)
    if code in ("ADD", "SUB"):
        return gate.plus(number if code == "ADD" else -number)
    return gate.clipped(number, math.inf) if code == "MAXIMUM" else gate.clipped(-math.inf, number)
