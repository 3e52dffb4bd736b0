"""Exact int32 versions of the ops that Micro has only for floats."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from export.ir.graph import Op, Tensor, constant
from export.ir.intervals import LARGEST_EXACT, Bounds, magnitude
from export.ir.shapes import numbers
from export.ir.sizes import largest, varies
from export.lowering.arithmetic import add, compare, div, maximum, minimum, mul, sub
from export.lowering.movement import take_ranges
from export.lowering.value import Builder, Operand, Value


def in_int32(g: Builder, op: Op, bounds: list[Bounds]) -> Sequence[Tensor] | None:
    """`bounds` are those of the op's carried operands. It gives None if the op can stay as it is."""
    x = g.value(op.data)
    match op.code:
        case "REDUCE_MAX" | "REDUCE_MIN" | "ARG_MAX" | "ARG_MIN" if varies(_reduced(op)):
            return None  # Halving needs a plain number, and Micro runs no such file anyway.
        case "NEG":
            result = sub(0, x)
        case "ABS":
            result = maximum(x, sub(0, x))
        case "FLOOR_MOD":
            a, b = (g.value(each) if each.data is None else each.data for each in op.inputs)
            result = _floor_mod(a, b, bounds[0], bounds[1])
        case "REDUCE_MAX" | "REDUCE_MIN":
            result = _extreme(op, x)
        case "ARG_MAX" | "ARG_MIN":
            hits = compare("EQUAL", x, _extreme(op, x)).plain()
            return [g.emit("ARG_MAX", [hits, op.inputs[1]], "int32", **op.options)]
        case "TRANSPOSE" | "GATHER" | "MIRROR_PAD" | "SELECT_V2" | "SUM" | "CUMSUM":
            result = _digit_by_digit(g, op, max(map(magnitude, bounds)))
        case _:
            return None
    return [g.reshaped(result.plain("int32"), op.output.shape)]


def _reduced(op: Op) -> list[int]:
    return [op.data.shape[axis] for axis in numbers(op.inputs[1])]


def _floor_mod(x: Operand, y: Operand, x_bounds: Bounds, y_bounds: Bounds) -> Value:
    """DIV rounds towards zero. Where that leaves the wrong sign, y is added once more."""
    rest = sub(x, mul(div(x, y), y))
    if min(x_bounds[0], y_bounds[0]) >= 0:
        return rest
    if isinstance(y, Value):
        against = mul(rest, minimum(maximum(sub(0, y), -1), 1))
    else:
        against = mul(rest, -np.sign(y))
    return add(rest, mul(minimum(maximum(against, 0), 1), y))


def _extreme(op: Op, x: Value) -> Value:
    """Overlapping halves are compared until one cell is left on each axis."""
    pick = maximum if op.code.endswith("MAX") else minimum
    for axis in op.inputs[1].values.ravel().tolist():
        while (size := x.shape[axis]) > 1:
            half = -(-size // 2)
            x = pick(take_ranges(x, {axis: range(half)}), take_ranges(x, {axis: range(size - half, size)}))
    return x


def _digit_by_digit(g: Builder, op: Op, most: float) -> Value:
    """These ops are linear. So they can run in floats on each digit, in a base small enough to be exact."""
    terms = math.prod(_reduced(op)) if op.code in ("SUM", "CUMSUM") else 1
    base = max(2, LARGEST_EXACT >> (largest(terms) - 1).bit_length())
    count = next(count for count in range(1, 33) if base**count >= min(most, 2**31))
    digits = {x: _digits(g, x, base, count) for x in op.carried}
    results = []
    for place in reversed(range(count)):
        inputs = [g.converted(digits[x][place], "float32") if x in digits else x for x in op.inputs]
        results.append(g.value(g.converted(g.emit(op.code, inputs, **op.options), "int32")))
    return functools.reduce(lambda high, low: add(mul(high, base), low), results)


def _digits(g: Builder, x: Tensor, base: int, count: int) -> list[Tensor]:
    """The lowest digit comes first. All have the sign of x."""
    if count == 1:
        return [x]
    if x.data is not None:
        low = np.fmod(x.data, base)
        return [
            constant(low, "int32"),
            *_digits(g, constant((x.data - low) // base, "int32"), base, count - 1),
        ]
    high = div(g.value(x), base)
    return [sub(g.value(x), mul(high, base)).tensor, *_digits(g, high.tensor, base, count - 1)]
