"""Indexing"""

import math

import numpy as np

from export.ir.intervals import LARGEST_EXACT
from export.lowering.arithmetic import compare, elementwise, maximum, minimum, mul, reduce, select
from export.lowering.framing import frames
from export.lowering.movement import take, take_by_row, take_ranges, with_size
from export.lowering.ops.elementwise import truncated
from export.lowering.registry import fixed, fixed_ints, lowers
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
        size = x.shape[axis]
        ranges[x.axis(axis)] = range(size)[max(start, -size) : end : step]
    return take_ranges(x, ranges)


def from_start(indices: Value | Array, size: int | Array) -> Value | Array:
    """Negative indices count from the end. One that is out of range must not reach a GATHER."""
    if isinstance(indices, Value):
        low, high = indices.builder.ranges[indices.tensor]
        if low >= 0 and high < np.min(size):
            return indices
        if max(-low, high) >= LARGEST_EXACT:  # Then what led here need not be exact past the size.
            indices = minimum(maximum(indices, -np.asarray(size)), np.asarray(size))
        return elementwise("FLOOR_MOD", indices, np.asarray(size))
    return np.where(indices < 0, indices + size, indices)


def _take_flat(x: Value, axis: int, indices: Value | Array) -> Value:
    if isinstance(indices, np.ndarray) and indices.ndim == 2 and min(indices.shape) > 1:
        (count, size), start, step = indices.shape, int(indices[0, 0]), int(indices[1, 0] - indices[0, 0])
        windows = np.add.outer(start + step * np.arange(count), np.arange(size))
        if step > 0 and (indices == windows).all() and 0 <= start <= windows.max() < x.shape[axis]:
            return frames(take_ranges(x, {axis: range(start, x.shape[axis])}), axis, size, step, count)
    picked = take(x, axis, indices.reshape([indices.size]))
    return picked.reshape([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


@lowers("Gather")
def gather(g: Builder, x: Value, indices: Value | Array, *, axis: int = 0) -> Value:
    return _take_flat(x, x.axis(axis), from_start(indices, x.shape[axis]))


def _positions(size: int, axis: int, rank: int) -> Array:
    return np.arange(size).reshape(with_size([1] * rank, axis, size))


@lowers("GatherElements")
def gather_elements(g: Builder, x: Value, indices: Value | Array, *, axis: int = 0) -> Value:
    axis = x.axis(axis)
    indices = from_start(indices, x.shape[axis])
    x = take_ranges(x, {other: range(size) for other, size in enumerate(indices.shape) if other != axis})
    if isinstance(indices, np.ndarray):
        cells = np.take_along_axis(np.arange(x.size).reshape(x.shape), indices, axis)
        return _take_flat(x.reshape([x.size]), 0, cells)
    order = [*(other for other in x.order if other != axis), axis]
    rows, picks = (each.transpose(order) for each in (x, indices))
    count = x.size // x.shape[axis]
    found = take_by_row(rows.reshape([count, x.shape[axis]]), picks.reshape([count, picks.shape[-1]]))
    return found.reshape(picks.shape).transpose(np.argsort(order).tolist())


def flat_indices(indices: Value | Array, shape: tuple[int, ...]) -> Value | Array:
    """Turns rows of coordinates into the first axes into places along those axes flattened."""
    indexed = np.array(shape[: indices.shape[-1]])
    strides = np.array([math.prod(indexed[axis + 1 :]) for axis in range(len(indexed))])
    indices = from_start(indices, indexed)
    return (
        reduce("SUM", mul(indices, strides), [-1], keep=False)
        if isinstance(indices, Value)
        else np.asarray(indices @ strides)
    )


@lowers("GatherND", limits="batch_dims 0")
def gather_nd(g: Builder, x: Value, indices: Value | Array, *, batch_dims: int = 0) -> Value:
    if batch_dims:
        raise UnsupportedError("batch_dims")
    depth = indices.shape[-1]
    return _take_flat(
        x.reshape([math.prod(x.shape[:depth]), *x.shape[depth:]]), 0, flat_indices(indices, x.shape)
    )


@lowers("OneHot")
def one_hot(g: Builder, indices: Value, depth: Array, values: Array, *, axis: int = -1) -> Value:
    count = int(fixed(depth, "depth").item())
    (off, on) = fixed(values, "values")
    axis = axis % (indices.ndim + 1)
    column = truncated(indices).typed("int64") if indices.is_float else indices
    wanted = _positions(count, axis, indices.ndim + 1)
    may_be_negative = g.ranges[column.tensor][0] < 0
    column = column.reshape([*indices.shape[:axis], 1, *indices.shape[axis:]])
    hits = compare("EQUAL", column, wanted)
    if may_be_negative:
        hits = elementwise("LOGICAL_OR", hits, compare("EQUAL", column, wanted - count))
    return (hits if (off, on) == (0, 1) else select(hits, on, off)).typed(values.dtype.name)


@lowers("Trilu")
def triangle(g: Builder, x: Value, k: Array | None = None, *, upper: int = 1) -> Value:
    kept = (np.triu if upper else np.tril)(
        np.ones(x.shape[-2:], bool), 0 if k is None else fixed(k, "diagonal").item()
    )
    return select(kept, x, 0.0).typed(x.dtype)
