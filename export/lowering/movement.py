"""Slicing, joining, padding and gathering values, in whichever order they are stored."""

from collections.abc import Sequence

import numpy as np

from export.ir.graph import Tensor, constant
from export.lowering.arithmetic import across_batch, add, number_type, shared_order, unary
from export.lowering.value import CHANNELS_LAST, Builder, UnsupportedError, Value
from qship.arrays import Array

Pads = Sequence[tuple[int, int]]  # Before and after, for each axis.


def as_value(builder: Builder, x: Value | Array) -> Value:
    return x if isinstance(x, Value) else builder.lift(across_batch(builder, x))


def with_size(shape: Sequence[int], axis: int, size: int) -> list[int]:
    return [size if index == axis else old for index, old in enumerate(shape)]


def take_ranges(x: Value, ranges: dict[int, range]) -> Value:
    ranges = {axis: picks for axis, picks in ranges.items() if picks != range(x.shape[axis])}
    for axis, picks in list(ranges.items()):
        if picks.step < 0 and len(picks) > 1:
            operands = [x.as_is(), constant([x.order.index(axis)], "int32")]
            x = x.holding(x.builder.emit("REVERSE_V2", operands))
            last = x.shape[axis] - 1
            return take_ranges(x, ranges | {axis: range(last - picks.start, last - picks.stop, -picks.step)})
    if not all(ranges.values()):
        return x.builder.lift(
            np.zeros([len(ranges.get(a, range(size))) for a, size in enumerate(x.shape)], x.dtype)
        )
    if not ranges:
        return x
    stored = [ranges.get(axis) for axis in x.order]
    if x.order[0] in ranges and len(ranges) == 1 and (part := _joined_part(x, ranges[x.order[0]])):
        return x.holding(x.builder.reshaped(part, (1, *x.tensor.shape[1:])))
    # Whole axes are masked out, which keeps the batch size out of the constants.
    whole = sum(1 << place for place, picks in enumerate(stored) if picks is None)
    bounds = [(r[0], r[-1] + 1, r.step if len(r) > 1 else 1) if r else (0, 0, 1) for r in stored]
    operands = [x.as_is(), *(constant(column, "int32") for column in zip(*bounds, strict=True))]
    return x.holding(x.builder.emit("STRIDED_SLICE", operands, beginMask=whole, endMask=whole))


def _joined_part(x: Value, picks: range) -> Tensor | None:
    """Finds the part of a concatenation that one index of the first stored axis picks, if any."""
    op = x.builder.producers.get(x.tensor)
    op = x.builder.producers.get(op.data) if op and op.code == "RESHAPE" else op
    if not op or op.code != "CONCATENATION" or op.option("axis") or len(picks) != 1:
        return None
    is_stack = len(op.inputs) == x.tensor.shape[0] and len({part.size for part in op.inputs}) == 1
    return op.inputs[picks[0]] if is_stack else None


def take(x: Value, axis: int, indices: Value | Array | Sequence[int]) -> Value:
    """Pick along one axis by a vector of indices, none of them negative."""
    if isinstance(indices, Value):
        picks = indices.plain("int32")
    else:
        places = [int(index) for index in indices]
        if not places or min(places) < 0 or max(places) >= x.shape[axis]:
            raise UnsupportedError("indices that are empty or out of range")
        step = places[1] - places[0] if len(places) > 1 else 1
        if step and places == list(even := range(places[0], places[-1] + step, step)):
            return take_ranges(x, {axis: even})
        picks = constant(places, "int32")
    place = x.order.index(axis)
    return x.holding(x.builder.emit("GATHER", [x.as_is(), picks], axis=place))


def take_by_row(x: Value, indices: Value) -> Value:
    """`x[row, indices[row, k]]` for each row and k. The indices are in range, and x may have more axes."""
    rows, size, *rest = x.shape
    places = add(indices, row_starts(indices, size)) if rows > 1 else indices
    return take(x.reshape([rows * size, *rest]), 0, places.reshape([places.size])).reshape(
        [*indices.shape, *rest]
    )


def row_starts(x: Value, size: int) -> Value | Array:
    """Gives a column of 0, size, 2 size and so on, one for each row of the integer matrix x."""
    g, rows = x.builder, x.shape[0]
    if not g.open_batch or rows % g.open_batch:
        return np.arange(rows)[:, None] * size
    # They are counted out, to keep the batch size out of the constants.
    sizes = add(unary("ZEROS_LIKE", take_ranges(x, {1: range(1)})), size).plain("int32")
    return g.value(g.emit("CUMSUM", [sizes, constant(0, "int32")], exclusive=True))


def split(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if len(set(sizes)) > 1 or len(sizes) == 1:
        ends = np.cumsum(sizes).tolist()
        return [take_ranges(x, {axis: range(end - size, end)}) for size, end in zip(sizes, ends, strict=True)]
    place = x.order.index(axis)
    parts = x.builder.emit_many("SPLIT", [constant(place, "int32"), x.as_is()], numSplits=len(sizes))
    return [x.holding(part) for part in parts]


def concatenate(builder: Builder, parts: Sequence[Value | Array], axis: int) -> Value:
    values = [as_value(builder, part) for part in parts if part.size]
    if not values:
        raise UnsupportedError("an empty tensor")
    first, axis = values[0], values[0].axis(axis)
    if len(values) == 1:
        return first
    computed = [x for x in values if x.tensor.data is None] or values
    order = shared_order(computed)
    # Single planes are in every order at once, and a stack of planes is nearly always convolved next.
    if first.ndim == 4 and axis == 1 and all(x.shape[1] == 1 for x in computed):
        order = CHANNELS_LAST
    dtype = number_type("CONCATENATION", *values)
    tensors = [x.stored(order, dtype) for x in values]
    return first.holding(builder.emit("CONCATENATION", tensors, axis=order.index(axis)), order)


def pad(x: Value, pads: Pads, fill: float | Value | None = 0.0) -> Value:
    """A fill of None mirrors. Negative pads crop."""
    if any(min(pair) < 0 for pair in pads):
        x = pad(x, [(max(0, before), max(0, after)) for before, after in pads], fill)
        return take_ranges(
            x, {a: range(max(0, -lo), x.shape[a] - max(0, -hi)) for a, (lo, hi) in enumerate(pads)}
        )
    axes = [axis for axis, pair in enumerate(pads) if any(pair)]
    if not axes:
        return x
    operands = [x.as_is(), constant([pads[axis] for axis in x.order], "int32")]
    if fill is None:
        return x.holding(x.builder.emit("MIRROR_PAD", operands, mode="REFLECT"))
    if isinstance(fill, Value) or fill != 0:
        return x.holding(
            x.builder.emit("PADV2", [*operands, x.builder.lift(fill).reshape([1]).plain(x.storage)])
        )
    return x.holding(x.builder.emit("PAD", operands))
