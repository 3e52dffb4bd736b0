"""Sorting"""

import math

from export.ir import sizes
from export.ir.intervals import LARGEST_FLOAT, LARGEST_INT32
from export.lowering.arithmetic import (
    add,
    compare,
    extreme_index,
    maximum,
    minimum,
    positions,
    reduce,
    select,
    unary,
)
from export.lowering.movement import concatenate, take_by_row
from export.lowering.registry import fixed_ints, lowers
from export.lowering.value import Builder, UnsupportedError, Value
from qship.arrays import Array

_FEW = 8
_MOST_PICKED = 512  # Each takes three ops.
_MOST_RANKED = 2048  # Memory grows with the square.


@lowers(
    "TopK", limits=f"k up to {_MOST_PICKED}, or an axis up to {_MOST_RANKED:,}; the first among equals leads"
)
def top_k(
    g: Builder, x: Value, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    (count,), axis = fixed_ints(k, "k"), x.axis(axis)
    size, order = x.shape[axis], x.order_ending_in(axis)
    longest, most = sizes.largest(size), sizes.largest(count)
    if sizes.smallest(size - count) < 0 <= longest - most:
        raise UnsupportedError(f"k={count} of fewer at the smallest sizes", "Raise the lower bound in --dim.")
    must_rank = most > _MOST_PICKED or sizes.varies([count])
    if not 0 < most <= longest or (must_rank and longest > _MOST_RANKED):
        raise UnsupportedError(
            f"k={count} of {longest:,}", "Return the scores and sort them outside the network."
        )
    stored = x.as_is(order)
    rows = x.holding(g.reshaped(stored, (x.size // size, size)), (0, 1))
    # All pairs are worth comparing where they take little more work than picking does.
    by_rank = must_rank or (count > _FEW and longest <= min(8 * count, _MOST_RANKED))
    indices = (_by_rank if by_rank else _one_by_one)(rows, count, bool(largest))
    values = take_by_row(rows, indices)
    shape = (*stored.shape[:-1], count)
    return [each.holding(g.reshaped(each.as_is((0, 1)), shape), order) for each in (values, indices)]


def _one_by_one(rows: Value, count: int, largest: bool) -> Value:
    """What is taken is struck out with a number that nothing else has, not even a masked score."""
    last, struck = (LARGEST_FLOAT, math.inf) if rows.is_float else (LARGEST_INT32 - 1, LARGEST_INT32)
    rows = maximum(rows, -last) if largest else minimum(rows, last)
    found, places = [], positions(rows.builder, rows.shape[1])
    for _ in range(count):
        found.append(extreme_index("ARG_MAX" if largest else "ARG_MIN", rows, 1).reshape([rows.shape[0], 1]))
        taken = compare("EQUAL", found[-1], places)
        rows = select(taken, -struck if largest else struck, rows)
    return concatenate(rows.builder, found, 1)


def _by_rank(rows: Value, count: int, largest: bool) -> Value:
    """A value's place is the number of those that go before it."""
    height, size = rows.shape
    # These are computed, or the file would hold all pairs.
    places = add(unary("ZEROS_LIKE", rows), positions(rows.builder, size))

    def pairs(code: str, x: Value) -> Value:
        return compare(code, x.reshape([height, 1, size]), x.reshape([height, size, 1]))

    better = "GREATER" if largest else "LESS"
    before = select(pairs("LESS", places), pairs(f"{better}_EQUAL", rows), pairs(better, rows))
    ranks = reduce("SUM", before.typed("int64"), [2], keep=False).reshape([height, 1, size])
    return extreme_index(
        "ARG_MAX", compare("EQUAL", ranks, positions(rows.builder, count).reshape([count, 1])), 2
    )
