"""Moving values about by changing offsets and strides."""

import math
from collections.abc import Sequence
from typing import TypeVar

from export.backends.compiled.values import Expression, View, moved, packed_strides, require, views
from export.ir import sizes
from qship.arrays import Shape

V = TypeVar("V", bound=View | Expression)


def transposed(value: V, order: Sequence[int]) -> V:
    require(sorted(order) == list(range(len(value.shape))), "an order that is not one of its axes")
    shape = [value.shape[axis] for axis in order]
    return moved(value, shape, lambda view: (view.offset, [view.strides[axis] for axis in order]))


def sliced(value: V, axis: int, part: slice) -> V:
    start, count, step = sizes.sliced(value.shape[axis], part)

    def move(view: View) -> tuple[int, list[int]]:
        strides = list(view.strides)
        strides[axis] *= step if sizes.largest(count) > 1 else 1
        return view.offset + start * view.strides[axis], strides

    return moved(value, [*value.shape[:axis], count, *value.shape[axis + 1 :]], move)


def can_reshape(value: View | Expression, shape: Sequence[int]) -> bool:
    return all(_strides_as(view, shape) is not None for view in views(value))


def reshaped(value: V, shape: Sequence[int]) -> V:
    """The value must pass `can_reshape`, as a contiguous one always does."""
    require(math.prod(shape) == math.prod(value.shape), "sizes that do not fit together")
    return moved(value, shape, lambda view: (view.offset, _strides_as(view, shape) or ()))


def runs(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[tuple[int, Shape]]:
    """The fewest axes that walk all these views alike: each one's size, and its stride in each view."""
    found: list[tuple[int, Shape]] = []
    for size, *steps in zip(shape, *strides, strict=True):
        if size == 1:
            continue
        if found and found[-1][1] == tuple(size * step for step in steps):
            size *= found.pop()[0]
        found.append((size, tuple(steps)))
    return found


def _strides_as(view: View, shape: Sequence[int]) -> list[int] | None:
    if 0 in shape:
        return [0] * len(shape)
    if view.varies and view.is_contiguous:
        return list(packed_strides(shape))
    waiting, strides = runs(view.shape, [view.strides]), []
    left, stride = 1, 0
    for size in reversed(shape):
        if left == 1 and size != 1 and waiting:
            left, (stride,) = waiting.pop()
        if left != size and (sizes.smallest(size) == 0 or left % size):
            return None
        strides.append(stride)
        left, stride = 1 if left == size else left // size, stride * size
    return strides[::-1]
