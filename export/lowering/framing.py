"""Overlapping windows along one axis, as in `x.unfold`, without a table of every index."""

import math

import numpy as np

from export.ir.sizes import Size, maximum
from export.lowering.movement import concatenate, pad, take, take_ranges
from export.lowering.value import Value

_MOST_INDICES = 1024  # Their table is then about as large as the ops that would replace it.


def frames(x: Value, axis: int, size: int, step: int, count: int) -> Value:
    """The axis becomes two: `count` frames that start `step` apart, and the `size` cells of each."""
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    shape = [*x.shape[:axis], count, size, *x.shape[axis + 1 :]]

    def blocks(length: int, number: int) -> Value:
        missing = maximum(0, length * number - x.shape[axis])
        pads = [(0, missing if other == axis else 0) for other in range(x.ndim)]
        return take_ranges(pad(x, pads), {axis: slice(length * number)}).reshape(
            [outer, number, length, inner]
        )

    length = math.gcd(size, step)
    if not isinstance(count, Size) and count * size // length <= _MOST_INDICES:
        places = np.add.outer(np.arange(count) * step, np.arange(0, size, length)).ravel() // length
        return take(blocks(length, maximum(places[-1] + 1, x.shape[axis] // length)), 1, places).reshape(
            shape
        )
    # Each round doubles the frames' width, by appending the end of a later frame.
    needed = -(-size // step)
    framed, width = blocks(step, count + needed - 1), 1
    while more := min(width, needed - width):
        rows = framed.shape[1]
        tails = take_ranges(framed, {1: slice(more, rows), 2: range((width - more) * step, width * step)})
        framed = concatenate(x.builder, [take_ranges(framed, {1: slice(rows - more)}), tails], 2)
        width += more
    return take_ranges(framed, {2: range(size)}).reshape(shape)
