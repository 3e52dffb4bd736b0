"""Slicing, joining, padding and gathering values, in whichever order they are stored."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from export.ir.graph import Tensor, constant, integers
from export.ir.sizes import largest, maximum, minimum, sliced, smallest
from export.lowering.arithmetic import add, number_type, positions, shared_order
from export.lowering.value import CHANNELS_LAST, Builder, UnsupportedError, Value
from qship.arrays import Array

Pads = Sequence[tuple[int, int]]  # Before and after, for each axis.


def with_size(shape: Sequence[int], axis: int, size: int) -> list[int]:
    return [size if index == axis else old for index, old in enumerate(shape)]


def take_ranges(x: Value, ranges: Mapping[int, range | slice]) -> Value:
    """A slice may have ends that vary, or be taken from an axis that does."""
    spans = {
        axis: (r.start, len(r), r.step) if isinstance(r, range) else sliced(x.shape[axis], r)
        for axis, r in ranges.items()
    }
    for axis, (start, count, step) in list(spans.items()):
        if step < 0 and largest(count) > 1:
            x = x.holding(x.builder.emit("REVERSE_V2", [x.as_is(), constant([x.order.index(axis)], "int32")]))
            spans[axis] = x.shape[axis] - 1 - start, count, -step
    spans = {axis: span for axis, span in spans.items() if span[:2] != (0, x.shape[axis])}
    if any(count == 0 for _, count, _ in spans.values()):
        shape = [spans[axis][1] if axis in spans else size for axis, size in enumerate(x.shape)]
        return x.builder.lift(np.zeros(list(map(smallest, shape)), x.dtype))
    if not spans:
        return x
    stored = [spans.get(axis) for axis in x.order]
    if stored[0] and len(spans) == 1 and (part := _joined_part(x, *stored[0][:2])):
        return x.holding(x.builder.reshaped(part, (1, *x.tensor.shape[1:])))
    # Whole axes are masked out, which keeps their sizes out of the operands.
    whole = sum(1 << place for place, span in enumerate(stored) if span is None)
    bounds = [_bounds(*span) if span else (0, 0, 1) for span in stored]
    operands = [x.as_is(), *map(integers, zip(*bounds, strict=True))]
    return x.holding(x.builder.emit("STRIDED_SLICE", operands, beginMask=whole, endMask=whole))


def _bounds(start: int, count: int, step: int) -> tuple[int, int, int]:
    return start, start + (count - 1) * step + 1, 1 if count == 1 else step


def _joined_part(x: Value, start: int, count: int) -> Tensor | None:
    """Finds the part of a concatenation that one index of the first stored axis picks, if any."""
    op = x.builder.producers.get(x.tensor)
    op = x.builder.producers.get(op.data) if op and op.code == "RESHAPE" else op
    if not op or op.code != "CONCATENATION" or op.option("axis") or count != 1:
        return None
    is_stack = len(op.inputs) == x.tensor.shape[0] and len({part.size for part in op.inputs}) == 1
    return op.inputs[start] if is_stack else None


def take(x: Value, axis: int, indices: Value | Array | Sequence[int]) -> Value:
    """Pick along one axis by a vector of indices, none of them negative."""
    if isinstance(indices, Value):
        picks = indices.plain("int32")
    else:
        places = [int(index) for index in indices]
        if places and smallest(x.shape[axis]) <= max(places) < largest(x.shape[axis]):
            raise UnsupportedError("an index beyond the smallest size", "Raise the lower bound in --dim.")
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
    places = add(indices, positions(x.builder, rows, size).reshape([rows, 1])) if rows != 1 else indices
    return take(x.reshape([rows * size, *rest]), 0, places.reshape([places.size])).reshape(
        [*indices.shape, *rest]
    )


def split(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if len(set(sizes)) > 1 or len(sizes) == 1:
        ends = itertools.accumulate(sizes)
        return [take_ranges(x, {axis: slice(end - size, end)}) for size, end in zip(sizes, ends, strict=True)]
    place = x.order.index(axis)
    parts = x.builder.emit_many("SPLIT", [constant(place, "int32"), x.as_is()], numSplits=len(sizes))
    return [x.holding(part) for part in parts]


def concatenate(builder: Builder, parts: Sequence[Value | Array], axis: int) -> Value:
    values = [builder.lift(part) for part in parts if part.size]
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
    if any(smallest(amount) < 0 for pair in pads for amount in pair):
        x = pad(x, [(maximum(0, before), maximum(0, after)) for before, after in pads], fill)
        return take_ranges(
            x, {a: slice(-minimum(0, lo), x.shape[a] + minimum(0, hi)) for a, (lo, hi) in enumerate(pads)}
        )
    axes = [axis for axis, pair in enumerate(pads) if any(pair)]
    if not axes:
        return x
    operands = [x.as_is(), integers([pads[axis] for axis in x.order])]
    if fill is None:
        return x.holding(x.builder.emit("MIRROR_PAD", operands, mode="REFLECT"))
    if isinstance(fill, Value) or fill != 0:
        return x.holding(
            x.builder.emit("PADV2", [*operands, x.builder.lift(fill).reshape([1]).plain(x.storage)])
        )
    return x.holding(x.builder.emit("PAD", operands))
