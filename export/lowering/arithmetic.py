"""Elementwise ops and reductions on values, in whichever order the values are stored."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from export.ir.graph import constant, integers
from export.ir.intervals import LARGEST_INT32
from export.ir.ops import OPS, Trait
from export.ir.sizes import Size, broadcast_shapes, largest, varies
from export.lowering.value import Builder, Operand, Order, Value, typed_constant
from qship.arrays import Array, Shape


def number_type(code: str, *operands: Operand) -> str:
    """Gives the type in which an op computes. A whole Python number takes that of the other operands."""
    kinds = {_kind(x) for x in operands} - {""}
    if not kinds or "float32" in kinds or Trait.INTEGERS not in OPS[code].traits:
        return "bool" if code.startswith("LOGICAL") else "float32"
    takes_booleans = code in ("SELECT_V2", "EQUAL", "NOT_EQUAL") or Trait.MOVES in OPS[code].traits
    return "bool" if kinds == {"bool"} and takes_booleans else "int32"


def _kind(x: Operand) -> str:
    if isinstance(x, Value):
        return x.storage
    if isinstance(x, np.ndarray | np.generic):
        return {"b": "bool", "i": "int32", "u": "int32"}.get(x.dtype.kind, "float32")
    return "" if float(x).is_integer() and abs(x) <= LARGEST_INT32 else "float32"


def unary(code: str, x: Value, **options: Any) -> Value:
    stored = x.stored(dtype=number_type(code, x))
    return x.holding(x.builder.emit(code, [stored], **options))


def elementwise(code: str, *operands: Operand) -> Value:
    """Broadcasts as NumPy does."""
    builder, definition = next(x.builder for x in operands if isinstance(x, Value)), OPS[code]
    operands = tuple(builder.lift(x) if isinstance(x, Size) else x for x in operands)
    conditions = definition.data_operand
    dtype = number_type(code, *operands[conditions:])
    shape = broadcast_shapes(*(shape_of(x) for x in operands))
    arranged = [_with_rank(x, len(shape)) for x in operands]
    covered = broadcast_shapes(*(x.shape for x in arranged if isinstance(x, Value)))
    arranged = [x if isinstance(x, Value) else _shrunk(x, covered) for x in arranged]
    order = shared_order([x for x in arranged if isinstance(x, Value)])
    tensors = [
        x.stored(order, each) if isinstance(x, Value) else typed_constant(_laid_out(x, order), each)
        for x, each in zip(
            arranged, ["bool"] * conditions + [dtype] * (len(operands) - conditions), strict=True
        )
    ]
    options = {"fusedActivationFunction": "NONE"} if Trait.FUSES in definition.traits else {}
    result = "bool" if Trait.COMPARES in definition.traits else dtype
    output = builder.emit(code, tensors, result, **options)
    named = (
        str(x.dtype)
        for x in operands[conditions:]
        if isinstance(x, Value | np.ndarray) and _kind(x) == result
    )
    return builder.value(output, order, next(named, result))


def _operator(code: str) -> Callable[[Operand, Operand], Value]:
    return lambda a, b: elementwise(code, a, b)


add, sub, mul, div = map(_operator, ("ADD", "SUB", "MUL", "DIV"))
maximum, minimum = _operator("MAXIMUM"), _operator("MINIMUM")


def compare(code: str, a: Operand, b: Operand) -> Value:
    return elementwise(code, a, b)


def select(condition: Operand, a: Operand, b: Operand) -> Value:
    return elementwise("SELECT_V2", condition, a, b)


def clip(x: Value, low: float, high: float) -> Value:
    if low == 0 and x.is_float:  # These two can be fused into the op before them.
        x, high = (unary("RELU6", x), math.inf) if high == 6 else (unary("RELU", x), high)
    elif low > -math.inf:
        x = maximum(x, low)
    return minimum(x, high) if high < math.inf else x


def clamped_cells(cells: Value, size: int) -> tuple[Value, Value]:
    """Gives them as integers, and those clamped to the axis. As a float, a NaN would pass the clamp."""
    whole = cells.holding(cells.stored(dtype="int32")).typed("int32")
    return whole, minimum(maximum(whole, 0), size - 1)


def reduce(code: str, x: Value, axes: Sequence[int], keep: bool = True) -> Value:
    axes = sorted({x.axis(axis) for axis in axes})
    if all(x.shape[axis] == 1 for axis in axes):
        return x if keep else x.reshape([size for axis, size in enumerate(x.shape) if axis not in axes])
    places = constant(sorted(map(x.order.index, axes)), "int32")
    remaining = [axis for axis in x.order if keep or axis not in axes]
    output = x.builder.emit(code, [x.stored(dtype=number_type(code, x)), places], keepDims=keep)
    return x.holding(output, tuple(map(sorted(remaining).index, remaining)))


def extreme_index(code: str, x: Value, axis: int) -> Value:
    """Emits ARG_MAX or ARG_MIN, which drops the axis."""
    others = [other for other in x.order if other != axis]
    operands = [x.stored(dtype=number_type(code, x)), constant(x.order.index(axis), "int32")]
    found = x.builder.emit(code, operands, "int32", outputType="INT32")
    return x.builder.value(found, tuple(map(sorted(others).index, others)), "int64")


def shape_of(x: Operand) -> Shape:
    return x.shape if isinstance(x, Value) else np.shape(x)


def shared_order(values: Sequence[Value]) -> Order:
    """Picks the largest value's order. Among equals it prefers one that an op has already reordered."""

    def weight(x: Value) -> tuple[bool, int, bool]:
        moving = [axis for axis in x.order if x.shape[axis] != 1]
        return moving != sorted(moving), largest(x.size), list(x.order) != sorted(x.order)

    return max(values, key=weight).order


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    """To a fixed shape, adding zeros is the broadcast that every runtime has."""
    wanted = broadcast_shapes(x.shape, tuple(shape))
    x = x.reshape((1,) * (len(wanted) - x.ndim) + x.shape)
    added = [1 if old == new else new for old, new in zip(x.shape, wanted, strict=True)]
    if x.shape == wanted:
        return x
    if varies(added):
        return x.holding(x.builder.emit("BROADCAST_TO", [x.as_is(), integers([wanted[a] for a in x.order])]))
    zeros = [size if isinstance(size, int) else 1 for size in wanted]
    return add(x, np.broadcast_to(np.int32(0), zeros)).typed(x.dtype)


def positions(g: Builder, size: int, step: int = 1) -> Value | Array:
    """Gives `arange(size) * step`. If the size varies they are counted out, so that no table is stored."""
    if not isinstance(size, Size):
        return mul(np.arange(size), g.lift(step)) if isinstance(step, Size) else np.arange(size) * step
    steps = broadcast(g.lift(step), [size]).plain("int32")
    return g.value(g.emit("CUMSUM", [steps, constant(0, "int32")], exclusive=True), dtype="int64")


def _shrunk(array: Array, covered: Shape) -> Array:
    """Drops the repeats that broadcasting against the other operands brings back."""
    for axis, size in enumerate(array.shape):
        if size > 1 and covered[axis] == size and (array == (first := array.take([0], axis))).all():
            array = first
    return array


def _with_rank(x: Operand, rank: int) -> Value | Array:
    shape = (1,) * (rank - len(shape_of(x))) + shape_of(x)
    return x.reshape(shape) if isinstance(x, Value) else np.reshape(x, shape)


def _laid_out(array: Array, order: Order) -> Array:
    """Android's GPU delegate broadcasts only a number, a vector, or a tensor of the same rank."""
    array = array.transpose(order)
    if array.size == 1:
        return array.reshape(())
    return array.reshape(-1) if array.size == array.shape[-1] else array
