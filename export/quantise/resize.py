"""Bilinear resizing of int16 images, built from other ops."""

import numpy as np

from export.ir.graph import Op, Tensor, integers
from export.ir.qparams import QParams
from export.ir.sizes import largest, varies
from export.quantise.builder import IntegerBuilder
from qship.arrays import Array


def is_exact_in_ten_bits(op: Op) -> bool:
    """The integer op places its new cells with ten bits, which int16 values would otherwise show."""
    if varies((*op.data.shape[1:3], *op.output.shape[1:3])):
        return _whole_factor(op) in (2, 4, 8, 16)
    return not any((_places(op, axis) * 2**10 % 1).any() for axis in (1, 2))


def bilinear(b: IntegerBuilder, x: Tensor, op: Op) -> Tensor:
    if factor := _whole_factor(op):
        return _blurred_copies(b, x, op, factor)
    if varies((*x.shape[1:3], *op.output.shape[1:3])):  # No matrix serves all sizes, so 8 bits must do.
        coarse = b.moved(x, QParams("int8", QParams.of(x).scale * 256))
        return b.moved(b.apply(op, [coarse, op.inputs[1]], QParams.of(coarse))[0], QParams.of(x))
    for axis in (1, 2):
        shares = np.maximum(1 - np.abs(_places(op, axis)[:, None] - np.arange(x.shape[axis])), 0)
        x = b.matrix_times(shares, x, axis, QParams.of(x))
    return x


def _whole_factor(op: Op) -> int | None:
    (height, width), new = op.data.shape[1:3], op.output.shape[1:3]
    factor = largest(new[0]) // largest(height)
    is_whole = factor > 1 and new == (factor * height, factor * width) and op.option("halfPixelCenters")
    return factor if is_whole else None


def _places(op: Op, axis: int) -> Array:
    """Gives the position of each new cell among the old ones."""
    size, new = op.data.shape[axis], op.output.shape[axis]
    step = (size - 1) / (new - 1) if op.option("alignCorners") and new > 1 else size / new
    half = op.option("halfPixelCenters") / 2
    return np.clip((np.arange(new) + half) * step - half, 0, size - 1)


def _blurred_copies(b: IntegerBuilder, x: Tensor, op: Op, factor: int) -> Tensor:
    """Averages over a window as wide as the factor. An even one is half a cell off, which a second mends."""
    params = QParams.of(x)
    x = b.emit("RESIZE_NEAREST_NEIGHBOR", [x, op.inputs[1]], params, halfPixelCenters=True)
    for axis in (1, 2):
        size, border = x.shape[axis], factor // 2
        parts = [_slice(b, x, axis, 0, border), x, _slice(b, x, axis, size - border, size)]
        x = b.emit("CONCATENATION", parts, params, axis=axis)
    widths = [factor] if factor % 2 else [factor, 2]
    for width in widths:
        window = {"strideH": 1, "strideW": 1, "filterHeight": width, "filterWidth": width}
        x = b.emit("AVERAGE_POOL_2D", [x], params, padding="VALID", **window)
    return x


def _slice(b: IntegerBuilder, x: Tensor, axis: int, start: int, end: int) -> Tensor:
    begins, ends = ([value if each == axis else 0 for each in range(4)] for value in (start, end))
    operands = [x, *map(integers, (begins, ends, [1] * 4))]
    return b.emit("STRIDED_SLICE", operands, QParams.of(x), endMask=0b1111 ^ (1 << axis))
