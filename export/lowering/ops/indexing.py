"""Indexing"""

import math
from collections.abc import Sequence

import numpy as np

from export.ir.intervals import LARGEST_EXACT
from export.ir.sizes import Size, largest, smallest, varies
from export.lowering.arithmetic import (
    compare,
    elementwise,
    maximum,
    minimum,
    mul,
    positions,
    reduce,
    select,
    sub,
)
from export.lowering.framing import frames
from export.lowering.movement import take, take_by_row, take_ranges, with_size
from export.lowering.ops.elementwise import truncated
from export.lowering.registry import fixed, fixed_ints, lowers
from export.lowering.size_arithmetic import as_operand
from export.lowering.value import Builder, UnsupportedError, Value
from qship.arrays import Array


@lowers("Slice")
def slice_(
    g: Builder, x: Value, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Value:
    first, last = fixed_ints(starts, "bounds"), fixed_ints(ends, "bounds")
    sliced = fixed_ints(axes, "axes") or range(len(first))
    strides = fixed_ints(steps, "steps") or [1] * len(first)
    ranges = {}
    for axis, start, end, step in zip(sliced, first, last, strides, strict=True):
        # Going backwards, ONNX clamps the start to the first cell, where Python would take nothing.
        is_before = step < 0 and largest(start + x.shape[axis]) < 0
        ranges[x.axis(axis)] = slice(0 if is_before else start, end, step)
    return take_ranges(x, ranges)


def from_start(g: Builder, indices: Value | Array, sizes: int | Sequence[int]) -> Value | Array:
    """Negative indices count from the end. One that is out of range must not reach a GATHER."""
    size = as_operand(g, sizes)
    if isinstance(indices, np.ndarray):
        if isinstance(size, np.ndarray) or (indices >= 0).all():
            return indices if isinstance(size, Value) else np.where(indices < 0, indices + size, indices)
        indices = g.lift(indices)
    low, high = g.ranges[indices.tensor]
    if low >= 0 and high < min(map(smallest, np.array(sizes, object).flat)):
        return indices
    if max(-low, high) >= LARGEST_EXACT:  # Then what led here need not be exact past the size.
        indices = minimum(maximum(indices, as_operand(g, -np.array(sizes, object))), size)
    return elementwise("FLOOR_MOD", indices, size)


def _take_flat(x: Value, axis: int, indices: Value | Array) -> Value:
    if isinstance(indices, np.ndarray) and indices.ndim == 2 and min(indices.shape) > 1:
        (count, size), start, step = indices.shape, int(indices[0, 0]), int(indices[1, 0] - indices[0, 0])
        windows = np.add.outer(start + step * np.arange(count), np.arange(size))
        if step > 0 and (indices == windows).all() and 0 <= start <= windows.max() < x.shape[axis]:
            return frames(take_ranges(x, {axis: slice(start, None)}), axis, size, step, count)
    picked = take(x, axis, indices.reshape([indices.size]))
    return picked.reshape([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


@lowers("Gather")
def gather(g: Builder, x: Value, indices: Value | Array, *, axis: int = 0) -> Value:
    axis, size = x.axis(axis), x.shape[axis]
    is_one_size = isinstance(indices, Value) and indices.tensor.sizes
    if indices.size == 1 and (is_one_size or (isinstance(size, Size) and isinstance(indices, np.ndarray))):
        (index,) = fixed_ints(indices, "index")
        cell = take_ranges(x, {axis: slice(index, index + 1 or None)})
        return cell.reshape([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])
    return _take_flat(x, axis, from_start(g, indices, size))


@lowers("GatherElements")
def gather_elements(g: Builder, x: Value, indices: Value | Array, *, axis: int = 0) -> Value:
    axis = x.axis(axis)
    indices = from_start(g, indices, x.shape[axis])
    x = take_ranges(x, {other: slice(size) for other, size in enumerate(indices.shape) if other != axis})
    if isinstance(indices, np.ndarray) and not varies(x.shape):
        cells = np.take_along_axis(np.arange(x.size).reshape(x.shape), indices, axis)
        return _take_flat(x.reshape([x.size]), 0, cells)
    order = [*(other for other in x.order if other != axis), axis]
    rows, picks = (each.transpose(order) for each in (x, g.lift(indices)))
    count = x.size // x.shape[axis]
    found = take_by_row(rows.reshape([count, x.shape[axis]]), picks.reshape([count, picks.shape[-1]]))
    return found.reshape(picks.shape).transpose(np.argsort(order).tolist())


def flat_indices(g: Builder, indices: Value | Array, shape: tuple[int, ...]) -> Value | Array:
    """Turns rows of coordinates into the first axes into places along those axes flattened."""
    indexed = shape[: indices.shape[-1]]
    strides = as_operand(g, [math.prod(indexed[axis + 1 :]) for axis in range(len(indexed))])
    indices = from_start(g, indices, indexed)
    if isinstance(indices, np.ndarray) and isinstance(strides, np.ndarray):
        return np.asarray(indices @ strides)
    return reduce("SUM", mul(indices, strides), [-1], keep=False)


@lowers("GatherND", limits="batch_dims 0")
def gather_nd(g: Builder, x: Value, indices: Value | Array, *, batch_dims: int = 0) -> Value:
    if batch_dims:
        raise UnsupportedError("batch_dims")
    depth = indices.shape[-1]
    return _take_flat(
        x.reshape([math.prod(x.shape[:depth]), *x.shape[depth:]]), 0, flat_indices(g, indices, x.shape)
    )


def _less(x: Value | Array, amount: int) -> Value | Array:
    return sub(x, amount) if isinstance(x, Value) else x - amount


@lowers("OneHot")
def one_hot(g: Builder, indices: Value, depth: Array, values: Array, *, axis: int = -1) -> Value:
    (count,) = fixed_ints(depth, "depth")
    (off, on) = fixed(values, "values")
    axis = axis % (indices.ndim + 1)
    column = truncated(indices).typed("int64") if indices.is_float else indices
    wanted = positions(g, count).reshape(with_size([1] * (indices.ndim + 1), axis, count))
    may_be_negative = g.ranges[column.tensor][0] < 0
    column = column.reshape([*indices.shape[:axis], 1, *indices.shape[axis:]])
    hits = compare("EQUAL", column, wanted)
    if may_be_negative:
        hits = elementwise("LOGICAL_OR", hits, compare("EQUAL", column, _less(wanted, count)))
    return (hits if (off, on) == (0, 1) else select(hits, on, off)).typed(values.dtype.name)


@lowers("Trilu")
def triangle(g: Builder, x: Value, k: Array | None = None, *, upper: int = 1) -> Value:
    (rows, columns), (diagonal,) = x.shape[-2:], fixed_ints(k, "diagonal") or [0]
    kept: Value | Array
    if varies((rows, columns, diagonal)):
        offsets = sub(g.lift(positions(g, columns)), positions(g, rows).reshape([rows, 1]))
        kept = compare("GREATER_EQUAL" if upper else "LESS_EQUAL", offsets, diagonal)
    else:
        kept = (np.triu if upper else np.tril)(np.ones((rows, columns), bool), diagonal)
    return select(kept, x, 0.0).typed(x.dtype)
