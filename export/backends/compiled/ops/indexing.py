"""Ops that pick values by index. An index out of range picks the nearest value."""

import math
from dataclasses import replace

import numpy as np

from export.backends.compiled.builder import Builder, axis_of, compiles
from export.backends.compiled.moves import reshaped, sliced
from export.backends.compiled.ops.elementwise import converted
from export.backends.compiled.ops.nibbles import picked_rows, widened_from
from export.backends.compiled.program import Call
from export.backends.compiled.values import (
    Address,
    Expression,
    Value,
    View,
    allocate,
    apply,
    broadcast,
    formula,
    leaves,
    positions,
    require,
    stored,
)
from export.ir.graph import Op
from export.ir.sizes import largest, smallest, varies
from qship.arrays import Array


def gathered(b: Builder, value: Value, axis: int, indices: Value, batch_axes: int = 0) -> Value:
    """A function of constants, such as a quantised table, is applied only to the rows that are picked."""
    require(indices.dtype.startswith(("int", "uint")), f"{indices.dtype} indices")
    if not isinstance(value, View) and not all(
        isinstance(x, View) and x.buffer.data is not None for x in leaves(value)
    ):
        value = b.contiguous(value)
    before, picked, after = value.shape[:axis], indices.shape[batch_axes:], value.shape[axis + 1 :]
    shape = (*before, *picked, *after)
    spaced = (*indices.shape[:batch_axes], *[1] * (axis - batch_axes), *picked, *[1] * len(after))
    index = broadcast(b.reshape(indices, spaced), shape)

    def follow(part: Value | Address) -> Value:
        if isinstance(part, Expression):
            return replace(part, shape=shape, operands=tuple(map(follow, part.operands)))
        assert isinstance(part, View)
        strides = (*part.strides[:axis], *[0] * len(picked), *part.strides[axis + 1 :])
        first = View(part.buffer, part.offset, shape, strides)
        if not part.strides[axis]:
            return first
        picks = Expression(
            "{0}[qs_index({1}, {size}) * {stride}]", part.dtype, shape, (Address(first), index)
        )
        return formula(picks, size=part.shape[axis], stride=part.strides[axis])

    return follow(value)


def taken(b: Builder, value: Value, axis: int, places: Array) -> Value:
    return gathered(b, value, axis, stored_places(places, value.shape[axis]))


def stored_places(places: Array, size: int) -> View:
    return stored(places, "int16" if largest(size) < 2**15 else "int32")


@compiles("GATHER")
def gather(b: Builder, op: Op) -> Value:
    axis = axis_of(op.option("axis"), len(op.data.shape))
    indices = op.inputs[1]
    batch_axes = op.option("batchDims")
    batch_axes += len(indices.shape) if batch_axes < 0 else 0
    require(0 <= batch_axes <= axis, "absurd batch axes")
    if not axis and (table := widened_from(b, op.data)):
        return picked_rows(b, table, indices)
    index = b.read(indices) if indices.size == op.output.size else b.view(indices)
    return gathered(b, b.read(op.data), axis, index, batch_axes)


@compiles("EMBEDDING_LOOKUP")
def embed(b: Builder, op: Op) -> Value:
    return gathered(b, b.read(op.data), 0, b.view(op.inputs[0]))


@compiles("GATHER_ND")
def gather_by_tuples(b: Builder, op: Op) -> Value:
    indices = b.view(op.inputs[1])
    *count, depth = indices.shape
    index: Value = stored(0, "int32")
    for axis in range(depth):
        size, part = op.data.shape[axis], sliced(indices, len(count), slice(axis, axis + 1))
        index = formula(
            apply("{0} * {n} + qs_index({1}, {n})", "int32", index, reshaped(part, count)), n=size
        )
    rows = b.reshape(b.read(op.data), [math.prod(op.data.shape[:depth]), *op.data.shape[depth:]])
    return gathered(b, rows, 0, b.contiguous(index))


@compiles("MIRROR_PAD")
def mirror_pad(b: Builder, op: Op) -> Value:
    value = b.read(op.data)
    for axis, pad in enumerate(b.numbers(op.inputs[1])):
        size, reflects = value.shape[axis], op.option("mode") == "REFLECT"
        require(
            all(smallest(x) >= 0 and smallest(size - x) >= 0 for x in pad), "padding wider than its input"
        )
        if not any(pad):
            continue
        if varies((size, *pad)):
            place = apply("{0} - {before}", "int32", positions((size + sum(pad),), 0))
            mirrored = "{0} < 0 ? {low} - {0} : {0} < {size} ? {0} : {high} - {0}"
            low, high = (0, 2 * size - 2) if reflects else (-1, 2 * size - 1)
            places = formula(
                apply(mirrored, "int32", formula(place, before=pad[0])), low=low, size=size, high=high
            )
            value = gathered(b, value, axis, b.contiguous(places))
        else:
            value = taken(
                b, value, axis, np.pad(np.arange(size), pad, "reflect" if reflects else "symmetric")
            )
    return value


@compiles("ONE_HOT")
def one_hot(b: Builder, op: Op) -> Value:
    shape, axis = op.output.shape, axis_of(op.option("axis"), len(op.output.shape))
    indices = reshaped(b.view(op.inputs[0]), (*shape[:axis], 1, *shape[axis + 1 :]))
    on, off = (reshaped(b.view(x), ()) for x in op.inputs[2:])
    return apply("{0} == {1} ? {2} : {3}", op.output.dtype, indices, positions(shape, axis), on, off)


@compiles("TOPK_V2")
def top_k(b: Builder, op: Op) -> list[Value]:
    x, k = b.memory(op.data), op.output.shape[-1]
    *outer, size = x.shape
    require(0 < k <= size and x.dtype not in ("int64", "float16"), f"{k} of {size} {x.dtype} values")
    keys = b.contiguous(apply("qs_sort_key({0})" if x.dtype == "float32" else "{0}", "int32", x))
    places = allocate("int32", *outer, k)
    b.steps.append(Call("top_k.h", "qs_top_k", [keys, size, k, places], places, repeats=tuple(outer)))
    return [gathered(b, x, len(outer), places, len(outer)), converted(places, op.outputs[1].dtype)]
