"""Rows whose number depends on the data. They fill the start of an axis that has room for the most."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from export.ir.sizes import largest
from export.lowering.arithmetic import add, compare, minimum, mul, positions, select
from export.lowering.movement import concatenate, pad, take, take_ranges, with_size
from export.lowering.ops.reductions import cumulative_sum
from export.lowering.value import Value

_LONGEST_TABLE = 256


@dataclass(frozen=True)
class Rows:
    axis: int
    count: Value  # It has no axes. What lies beyond the count means nothing.
    # It is told how many of the first rows are read, so that NMS can stop when it has found those.
    needs: Callable[[int], None] = lambda rows: None

    def in_use(self, x: Value) -> Value:
        """Gives a mask that broadcasts against x."""
        size = x.shape[self.axis]
        self.needs(largest(size))
        mask = compare("GREATER", self.count, counting(self.count, size))
        return mask.reshape(with_size([1] * x.ndim, self.axis, size))

    def filled(self, x: Value, fill: float) -> Value:
        if x.dtype == "bool":
            x = x.typed("int32")
        return select(self.in_use(x), x, fill).typed(x.dtype)


def counting(anchor: Value, size: int) -> Value:
    """Gives `arange(size)`. A long one is computed from any whole number, so that no table is stored."""
    g = anchor.builder
    if largest(size) <= _LONGEST_TABLE or not isinstance(size, int):
        return g.lift(positions(g, size))
    side = math.isqrt(size - 1) + 1
    square = add(add(mul(anchor, 0), side * np.arange(side)[:, None]), np.arange(side))
    return take_ranges(square.reshape([side * side]), {0: range(size)})


def spread(counts: Value, room: int) -> tuple[Value, Value, Value]:
    """Lays groups of those sizes end to end. Gives each row's group, where each group ends, and the total."""
    (groups,), g = counts.shape, counts.builder
    ends = cumulative_sum(g, counts.typed("int64"), np.array(0))
    total = take_ranges(ends, {0: slice(-1, None)}).reshape([])
    rows, steps = counting(total, room), largest(groups).bit_length()
    padded = pad(ends, [(1, 2**steps - 1 - groups)], room)
    found = mul(rows, 0)
    for step in reversed(range(steps)):  # It is a binary search for the number of groups that have ended.
        further = add(found, 2**step)
        found = select(compare("LESS_EQUAL", take(padded, 0, further), rows), further, found)
    return minimum(found, groups - 1), ends, minimum(total, room)


def places_in(mask: Value) -> tuple[Value, Value]:
    """Gives the places at which a vector holds, and their number."""
    places, _, count = spread(mask, max(2, largest(mask.size)))
    return places, count


def joined(parts: Sequence[tuple[Value, Rows | None]], axis: int) -> tuple[Value, Rows]:
    g, masks = parts[0][0].builder, []
    for x, rows in parts:
        size = x.shape[axis]
        masks.append(rows.in_use(x).reshape([size]) if rows else g.lift(np.ones(size, bool)))
    places, count = places_in(concatenate(g, masks, 0))
    return take(concatenate(g, [x for x, _ in parts], axis), axis, places), Rows(axis, count)
