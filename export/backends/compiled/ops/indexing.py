"""Ops that pick values by index. An index out of range picks the nearest value."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from export.backends.compiled.builder import Builder, axis_of, compiles
from export.backends.compiled.moves import reshaped, sliced
from export.backends.compiled.ops.elementwise import converted
from export.backends.compiled.program import Call
from export.backends.compiled.values import (
    Address,
    Expression,
    Value,
    View,
    allocate,
    apply,
    broadcast,
    leaves,
    positions,
    require,
    stored,
)
from export.ir.graph import Op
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
        template = f"{{0}}[qs_index({{1}}, {part.shape[axis]}) * {part.strides[axis]}]"
        return Expression(template, part.dtype, shape, (Address(first), index))

    return follow(value)


def taken(b: Builder, value: Value, axis: int, places: Array) -> Value:
    return gathered(b, value, axis, stored(places, "int16" if value.shape[axis] < 2**15 else "int32"))


@compiles("GATHER")
def gather(b: Builder, op: Op) -> Value:
    axis = axis_of(op.option("axis"), len(op.data.shape))
    indices = op.inputs[1]
    batch_axes = op.option("batchDims")
    batch_axes += len(indices.shape) if batch_axes < 0 else 0
    require(0 <= batch_axes <= axis, "absurd batch axes")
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
        index = apply(f"{{0}} * {size} + qs_index({{1}}, {size})", "int32", index, reshaped(part, count))
    rows = b.reshape(b.read(op.data), [math.prod(op.data.shape[:depth]), *op.data.shape[depth:]])
    return gathered(b, rows, 0, b.contiguous(index))


@compiles("MIRROR_PAD")
def mirror_pad(b: Builder, op: Op) -> Value:
    value = b.read(op.data)
    for axis, pad in enumerate(b.numbers(op.inputs[1])):
        require(min(pad) >= 0 and max(pad) <= value.shape[axis], "padding wider than its input")
        if any(pad):
            mode: Literal["reflect", "symmetric"] = (
                "reflect" if op.option("mode") == "REFLECT" else "symmetric"
            )
            value = taken(b, value, axis, np.pad(np.arange(value.shape[axis]), pad, mode))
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
