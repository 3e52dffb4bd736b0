"""Elementwise ops and reductions on values, in whichever order the values are stored."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from export.ir.graph import Tensor, constant
from export.ir.ops import OPS, Trait
from export.lowering.value import Builder, Operand, Order, Value, float_constant
from qship.arrays import Array, Shape

_MOST_BROADCAST_AXES = 4  # Of the comparisons, and of everything on older runtimes.


def unary(code: str, x: Value, **options: Any) -> Value:
    return x.holding(x.builder.emit(code, [x.stored()], x.tensor.shape, **options))


def elementwise(code: str, *operands: Operand, types: Sequence[str] = (), result: str = "float32") -> Value:
    """Broadcasts as NumPy does. `types` says how to store each operand; `result` is the output's."""
    values = [x for x in operands if isinstance(x, Value)]
    builder = values[0].builder
    shape = np.broadcast_shapes(*(shape_of(x) for x in operands))
    arranged = [_with_rank(x, len(shape)) for x in operands]
    covered = np.broadcast_shapes(*(x.shape for x in arranged if isinstance(x, Value)))
    arranged = [x if isinstance(x, Value) else across_batch(builder, _shrunk(x, covered)) for x in arranged]
    order = shared_order([x for x in arranged if isinstance(x, Value)])
    tensors = [
        x.stored(order, dtype) if isinstance(x, Value) else builder.converted(_laid_out(x, order), dtype)
        for x, dtype in zip(arranged, types or ["float32"] * len(operands), strict=True)
    ]
    stored_shape = [shape[axis] for axis in order]
    tensors, merged = _merge_axes(builder, tensors, stored_shape)
    options = {"fusedActivationFunction": "NONE"} if Trait.FUSES in OPS[code].traits else {}
    output = builder.emit(code, tensors, merged, result, **options)
    if merged != stored_shape:
        output = builder.reshaped(builder.converted(output, "float32"), stored_shape)
    return builder.value(output, order, "bool" if result == "bool" else values[-1].dtype)


def _operator(code: str) -> Callable[[Operand, Operand], Value]:
    return lambda a, b: elementwise(code, a, b)


add, sub, mul, div = map(_operator, ("ADD", "SUB", "MUL", "DIV"))
maximum, minimum = _operator("MAXIMUM"), _operator("MINIMUM")


def compare(code: str, a: Operand, b: Operand) -> Value:
    return elementwise(code, a, b, result="bool")


def select(condition: Operand, a: Operand, b: Operand) -> Value:
    return elementwise("SELECT_V2", condition, a, b, types=("bool", "float32", "float32"))


def clip(x: Value, low: float, high: float) -> Value:
    if low == 0:  # These two can be fused into the op before them.
        x, high = (unary("RELU6", x), math.inf) if high == 6 else (unary("RELU", x), high)
    elif low > -math.inf:
        x = maximum(x, low)
    return minimum(x, high) if high < math.inf else x


def reduce(code: str, x: Value, axes: Sequence[int], keep: bool = True) -> Value:
    axes = sorted({x.axis(axis) for axis in axes})
    if all(x.shape[axis] == 1 for axis in axes):
        return x if keep else x.reshape([size for axis, size in enumerate(x.shape) if axis not in axes])
    places = constant(sorted(map(x.order.index, axes)), "int32")
    remaining = [axis for axis in x.order if keep or axis not in axes]
    shape = [1 if axis in axes else x.shape[axis] for axis in remaining]
    output = x.builder.emit(code, [x.stored(), places], shape, keepDims=keep)
    return x.holding(output, tuple(map(sorted(remaining).index, remaining)))


def shape_of(x: Operand) -> Shape:
    return x.shape if isinstance(x, Value) else np.shape(x)


def shared_order(values: Sequence[Value]) -> Order:
    """That of the largest value, and among equals of one that some op has already reordered."""

    def weight(x: Value) -> tuple[bool, int, bool]:
        moving = [axis for axis in x.order if x.shape[axis] != 1]
        return moving != sorted(moving), x.size, list(x.order) != sorted(x.order)

    return max(values, key=weight).order


def across_batch(builder: Builder, array: Array) -> Value | Array:
    """A constant such as `ones_like(x)` has the batch size in it. With an open batch, it is computed."""
    axes = [axis for axis, size in enumerate(array.shape) if size == builder.open_batch]
    if len(axes) != 1 or not (array == (first := array.take([0], axes[0]))).all():
        return array
    batched = next(
        tensor for tensor in builder.graph.inputs.values() if tensor.shape[:1] == (builder.open_batch,)
    )
    rows = builder.value(batched).reshape([batched.shape[0], math.prod(batched.shape[1:])])
    zeros = unary("ZEROS_LIKE", reduce("REDUCE_MAX", rows, [1]))
    column = zeros.reshape([size if axis in axes else 1 for axis, size in enumerate(array.shape)])
    return add(column, first).typed(array.dtype.name)


def _shrunk(array: Array, covered: Shape) -> Array:
    """Without the repeats that broadcasting against the other operands brings back."""
    for axis, size in enumerate(array.shape):
        if size > 1 and covered[axis] == size and (array == (first := array.take([0], axis))).all():
            array = first
    return array


def _with_rank(x: Operand, rank: int) -> Value | Array:
    shape = (1,) * (rank - len(shape_of(x))) + shape_of(x)
    return x.reshape(shape) if isinstance(x, Value) else np.reshape(x, shape)


def _laid_out(array: Array, order: Order) -> Tensor:
    array = array.transpose(order)
    while array.shape[:1] == (1,):
        array = array[0, ...]
    return float_constant(array)


def _merge_axes(builder: Builder, tensors: list[Tensor], shape: list[int]) -> tuple[list[Tensor], list[int]]:
    """Neighbouring axes that every operand broadcasts alike can be one."""
    if len(shape) <= _MOST_BROADCAST_AXES:
        return tensors, shape
    shapes = [(1,) * (len(shape) - len(tensor.shape)) + tensor.shape for tensor in tensors]
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    runs = [list(run) for _, run in groupby(axes, lambda axis: [each[axis] == 1 for each in shapes])]

    def merged(sizes: Sequence[int]) -> list[int]:
        return [math.prod(sizes[axis] for axis in run) for run in runs]

    return [
        builder.converted(builder.reshaped(builder.converted(tensor, "float32"), merged(sizes)), tensor.dtype)
        for tensor, sizes in zip(tensors, shapes, strict=True)
    ], merged(shape)
