"""3-D layers from 2-D ones. Each plane of a volume counts as an image of the batch."""

import functools
from collections.abc import Callable

import numpy as np

from export.lowering.arithmetic import add
from export.lowering.movement import concatenate, pad, take
from export.lowering.value import Value
from qship.arrays import Array

_CHANNELS_LAST = (0, 2, 3, 4, 1)


def on_planes(x: Value, apply: Callable[[Value], Value]) -> Value:
    batch, channels, depth, *sizes = x.shape
    result = apply(_images(x, [batch * depth, *sizes, channels]))
    return _volumes(result, [batch, depth, *result.shape[2:], result.shape[1]])


def along_depth(x: Value, apply: Callable[[Value], Value]) -> Value:
    """`apply` gets images in which each row is a whole plane."""
    batch, channels, depth, height, width = x.shape
    result = apply(_images(x, [batch, depth, height * width, channels]))
    return _volumes(result, [batch, result.shape[2], height, width, channels])


def convolve_planes(
    x: Value, planes: Array, groups: int, convolve: Callable[[Value, list[int]], Value]
) -> Value:
    """Tap t of the kernel's depth reads the plane `planes[t, d]` for the output's plane d, or zeros
    outside the volume. `convolve` is given some taps, and their planes side by side in the channels."""
    batch, channels, depth, height, width = x.shape
    before, after = max(0, -int(planes.min())), max(0, int(planes.max()) + 1 - depth)
    rows = _images(x, [batch, depth, height * width, channels])
    rows = pad(rows, [(0, 0), (0, 0), (before, after), (0, 0)])

    def gathered(taps: list[int]) -> Value:
        stack = concatenate(x.builder, [take(rows, 2, planes[tap] + before) for tap in taps], 1)
        return convolve(_images(stack, [batch * planes.shape[1], height, width, stack.shape[1]]), taps)

    taps = np.arange(len(planes)).tolist()
    # Side by side, the channels of a group would not be neighbours.
    result = gathered(taps) if groups == 1 else functools.reduce(add, [gathered([tap]) for tap in taps])
    return _volumes(result, [batch, planes.shape[1], *result.shape[2:], result.shape[1]])


def _images(x: Value, stored_shape: list[int]) -> Value:
    stored = x.stored((0, *range(2, x.ndim), 1))
    return x.holding(x.builder.reshaped(stored, stored_shape), (0, 2, 3, 1))


def _volumes(images: Value, stored_shape: list[int]) -> Value:
    return images.holding(images.builder.reshaped(images.stored((0, 2, 3, 1)), stored_shape), _CHANNELS_LAST)
