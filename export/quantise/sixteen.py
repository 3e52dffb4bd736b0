"""What Micro or a table can do for int8 alone, built for int16 from other ops."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from export.ir.graph import Op, Tensor, constant
from export.ir.qparams import QParams
from export.quantise.builder import IntegerBuilder
from qship.arrays import Array


def by_bytes(b: IntegerBuilder, x: Tensor, move: Callable[[Tensor], Tensor]) -> Tensor:
    """`move` only moves values, so it can take their high bytes and their low bytes in turn."""
    grid = QParams.of(x)
    high = b.moved(x, QParams("int8", grid.scale * 256))
    low = b.moved(b.add(x, b.moved(high, grid), grid, "SUB"), QParams("int8", grid.scale))
    return b.add(b.moved(move(high), grid), b.moved(move(low), grid), grid)


def extreme(b: IntegerBuilder, x: Tensor, axes: Sequence[int], sign: int) -> Tensor:
    """The largest over those axes, or with a sign of -1 the least. They stay, with size 1."""
    x = x if sign > 0 else b.multiply(x, -1.0, QParams.of(x))
    for start in (axis for axis in axes if axis - 1 not in axes):
        x = b.largest(x, start, next(end for end in range(start, len(x.shape) + 1) if end not in axes))
    return x if sign > 0 else b.multiply(x, -1.0, QParams.of(x))


def rounded(b: IntegerBuilder, x: Tensor, code: str) -> Tensor:
    """A grid of whole numbers takes the nearest, so each other way of rounding first moves by almost 1/2."""
    grid = QParams.of(x)
    half = (math.ceil(0.5 / grid.scale) - 1) * grid.scale
    if code in ("SIGN", "CAST"):
        sign = b.multiply(x, np.inf, QParams.covering("int16", -1, 1))
        x = sign if code == "SIGN" else b.add(x, b.multiply(sign, -half, grid), grid)
    elif code != "ROUND":
        x = b.add(x, half if code == "CEIL" else -half, grid)
    return b.moved(x, QParams("int16", max(1, grid.scale)))


def bilinear(b: IntegerBuilder, x: Tensor, op: Op) -> Tensor:
    factor, rest = divmod(op.output.shape[1], x.shape[1])
    if (
        not rest
        and factor > 1
        and op.output.shape[2] == factor * x.shape[2]
        and op.option("halfPixelCenters")
    ):
        return _blurred_copies(b, x, op, factor)
    for axis in (1, 2):
        x = b.matrix_times(_shares(x.shape[axis], op.output.shape[axis], op), x, axis, QParams.of(x))
    return x


def _shares(size: int, new: int, op: Op) -> Array:
    """(new, size): how much of each old cell goes into each new one."""
    step = (size - 1) / (new - 1) if op.option("alignCorners") and new > 1 else size / new
    half = op.option("halfPixelCenters") / 2
    places = np.clip((np.arange(new) + half) * step - half, 0, size - 1)
    return np.maximum(1 - np.abs(places[:, None] - np.arange(size)), 0)


def _blurred_copies(b: IntegerBuilder, x: Tensor, op: Op, factor: int) -> Tensor:
    """The mean over a window as wide as the factor. An even window is half a cell off, which 2 mends."""
    grid = QParams.of(x)
    x = b.emit("RESIZE_NEAREST_NEIGHBOR", [x, op.inputs[1]], grid, op.output, halfPixelCenters=True)
    for axis in (1, 2):
        size, border = x.shape[axis], factor // 2
        parts = [_slice(b, x, axis, 0, border), x, _slice(b, x, axis, size - border, size)]
        x = b.emit("CONCATENATION", parts, grid, _resized(x, {axis: size + 2 * border}), axis=axis)
    for width in (factor, 2)[: 2 - factor % 2]:
        like = _resized(x, {axis: x.shape[axis] - width + 1 for axis in (1, 2)})
        window = {"strideH": 1, "strideW": 1, "filterHeight": width, "filterWidth": width}
        x = b.emit("AVERAGE_POOL_2D", [x], grid, like, padding="VALID", **window)
    return x


def _slice(b: IntegerBuilder, x: Tensor, axis: int, start: int, end: int) -> Tensor:
    begins, ends = ([value * (each == axis) for each in range(4)] for value in (start, end))
    operands = [x, *(constant(each, "int32") for each in (begins, ends, [1] * 4))]
    like = _resized(x, {axis: end - start})
    return b.emit("STRIDED_SLICE", operands, QParams.of(x), like, endMask=0b1111 ^ (1 << axis))


def _resized(x: Tensor, sizes: dict[int, int]) -> Tensor:
    return replace(x, shape=tuple(sizes.get(axis, size) for axis, size in enumerate(x.shape)))
