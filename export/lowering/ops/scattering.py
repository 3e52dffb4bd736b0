"""Assignment"""

import math

import numpy as np

from export.ir.intervals import LARGEST_INT32
from export.ir.sizes import largest, smallest, varies
from export.lowering.arithmetic import add, compare, maximum, minimum, mul, positions, select
from export.lowering.movement import concatenate, pad, take, take_by_row, take_ranges
from export.lowering.ops.indexing import flat_indices, from_start
from export.lowering.ops.linear import matmul
from export.lowering.ops.reductions import REDUCTIONS
from export.lowering.registry import fixed_ints, lowers
from export.lowering.value import Builder, UnsupportedError, Value
from export.lowering.windows import Ints, windows
from qship.arrays import Array

_MOST_PAIRS = 2**24
_LIMITS = f"no mean; up to {_MOST_PAIRS:,} pairs of a computed index and a place"
_COMBINING = {
    "add": (add, "ReduceSum"),
    "mul": (mul, "ReduceProd"),
    "max": (maximum, "ReduceMax"),
    "min": (minimum, "ReduceMin"),
}


@lowers("ScatterND", limits=_LIMITS)
def scatter_nd(
    g: Builder, x: Value | Array, indices: Value | Array, updates: Value | Array, *, reduction: str = "none"
) -> Value | Array:
    _check(reduction)
    depth = indices.shape[-1]
    rows, count, rest = math.prod(x.shape[:depth]), math.prod(indices.shape[:-1]), x.shape[depth:]
    if not count:
        return x
    places = flat_indices(g, indices, x.shape).reshape([count])
    if varies(x.shape[:depth]):
        places = g.lift(places)
    if isinstance(places, np.ndarray) and reduction == "none":
        coordinates = np.unravel_index(places, x.shape[:depth])
        box = [slice(int(each.min()), int(each.max()) + 1) for each in coordinates]
        sizes = [span.stop - span.start for span in box]
        if math.prod(sizes) == count and (np.diff(places) > 0).all():
            return _with_box(g, x, box, updates.reshape([*sizes, *rest]))
    old, new = (
        g.lift(each).reshape([1, size, math.prod(rest)]) for each, size in ((x, rows), (updates, count))
    )
    if isinstance(places, Value):
        result = _at_computed_places(old, places.reshape([1, count]), new, reduction)
    elif reduction == "none":
        source = np.arange(rows)
        source[places] = rows + np.arange(count)
        result = take(concatenate(g, [old, new], 1), 1, source)
    else:
        result = _COMBINING[reduction][0](old, _collected(new, places, rows, reduction))
    return result.reshape(x.shape)


@lowers("ScatterElements", limits=_LIMITS)
def scatter_elements(
    g: Builder, x: Value | Array, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value | Array:
    _check(reduction)
    axis = indices.axis(axis)
    box = [slice(0, x.shape[axis] if other == axis else size) for other, size in enumerate(indices.shape)]
    order = [*(other for other in range(x.ndim) if other != axis), axis]
    old, places, new = (
        g.lift(each).transpose(order)
        for each in (_part(x, box), from_start(g, indices, x.shape[axis]), updates)
    )
    groups, count = math.prod(old.shape[:-1]), indices.shape[axis]
    result = _at_computed_places(
        old.reshape([groups, x.shape[axis], 1]),
        places.reshape([groups, count]),
        new.reshape([groups, count, 1]),
        reduction,
    )
    return _with_box(g, x, box, result.reshape(old.shape).transpose(np.argsort(order).tolist()))


@lowers("Col2Im")
def fold(
    g: Builder,
    x: Value,
    image_shape: Array,
    block_shape: Array,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    sizes, kernel = fixed_ints(image_shape, "size"), fixed_ints(block_shape, "kernel")
    slides, rank = windows(sizes, kernel, strides, dilations, pads, "NOTSET"), len(sizes)
    batch, channels = x.shape[0], x.shape[1] // math.prod(kernel)
    x = x.reshape([batch * channels, *kernel, *(window.steps for window in slides)])
    x = x.transpose([0, *(1 + axis + side for axis in range(rank) for side in (rank, 0))])
    for axis, window in enumerate(slides):
        outer, cells = batch * channels * math.prod(sizes[:axis]), window.cells.ravel()
        x = _collected(
            x.reshape([outer, cells.size, x.size // outer // cells.size]), cells, window.size, "add"
        )
    return x.reshape([batch, channels, *sizes])


def _check(reduction: str) -> None:
    if reduction not in ("none", *_COMBINING):
        raise UnsupportedError(f"the reduction {reduction}", "Scatter a sum, and divide it by a sum of ones.")


def _at_computed_places(x: Value, places: Value, updates: Value, reduction: str) -> Value:
    """`x[group, places[group, k]] = updates[group, k]`, where both have a third axis.

    No op that writes at an index runs everywhere, so every index meets every place.
    """
    g, (groups, size, width), count = x.builder, x.shape, places.shape[1]
    is_product = reduction == "add" and x.is_float and width > 1
    pairs = smallest(groups) * largest(size * count * (1 if is_product or reduction == "none" else width))
    if pairs > _MOST_PAIRS:
        raise UnsupportedError(
            f"{largest(count):,} computed indices into {largest(size):,} places",
            "Write the assignment with torch.where, or apply it outside the network.",
        )
    own = positions(g, size).reshape([size, 1])
    hits = compare("EQUAL", places.reshape([groups, 1, count]), own)
    if reduction == "none":
        if count == 1:
            return select(hits, updates, x)
        last = REDUCTIONS["ReduceMax"](select(hits, add(g.lift(size), positions(g, count)), own), [2], False)
        return take_by_row(concatenate(g, [x, updates], 1), last)
    combine, reducing = _COMBINING[reduction]
    if is_product:
        return add(x, matmul(g, hits.typed("float32"), updates))
    each = updates.reshape([groups, 1, count, width])
    met = select(hits.reshape([groups, size, count, 1]), each, _neutral(x, reduction))
    return combine(x, REDUCTIONS[reducing](met, [2], False))


def _collected(updates: Value, places: Array, size: int, reduction: str) -> Value:
    """Reduce along axis 1 all that goes to each of `size` places. Any other place is dropped."""
    inside = np.flatnonzero((places >= 0) & (places < size))
    sources = inside[np.argsort(places[inside], kind="stable")]
    counts = np.bincount(places[inside], minlength=size)
    table = np.full((size, max(1, counts.max())), len(places))
    table[np.arange(table.shape[1]) < counts[:, None]] = sources
    padded = pad(updates, [(0, 0), (0, 1), (0, 0)], _neutral(updates, reduction))
    met = take(padded, 1, table.ravel()).reshape([updates.shape[0], *table.shape, updates.shape[2]])
    return REDUCTIONS[_COMBINING[reduction][1]](met, [2], False)


def _neutral(x: Value, reduction: str) -> float:
    last = math.inf if x.is_float else LARGEST_INT32
    return {"add": 0, "mul": 1, "max": -last, "min": last}[reduction]


def _part(x: Value | Array, box: list[slice]) -> Value | Array:
    if isinstance(x, Value):
        return take_ranges(x, dict(enumerate(box)))
    return x[tuple(box)]


def _with_box(g: Builder, x: Value | Array, box: list[slice], inner: Value | Array) -> Value | Array:
    """`x[a:b, c:d] = inner`: around the new block, put back what lies before and after it on each axis."""
    for axis, span in reversed(list(enumerate(box))):
        before, after = slice(0, span.start), slice(span.stop, None)
        if span.start or span.stop != x.shape[axis]:
            inner = concatenate(
                g, [_part(x, [*box[:axis], before]), inner, _part(x, [*box[:axis], after])], axis
            )
    return inner
