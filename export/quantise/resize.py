"""Bilinear resizing of int16 images, built from other ops."""

import numpy as np

from export.ir.graph import Op, Tensor, constant
from export.ir.qparams import QParams
from export.quantise.builder import IntegerBuilder
from qship.arrays import Array


def is_exact_in_ten_bits(op: Op) -> bool:
    """The integer op places its new cells with ten bits, which int16 values would otherwise show."""
    return not any((_places(op, axis) * 2**10 % 1).any() for axis in (1, 2))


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
        shares = np.maximum(1 - np.abs(_places(op, axis)[:, None] - np.arange(x.shape[axis])), 0)
        x = b.matrix_times(shares, x, axis, QParams.of(x))
    return x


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
    begins, ends = ([value * (each == axis) for each in range(4)] for value in (start, end))
    operands = [x, *(constant(each, "int32") for each in (begins, ends, [1] * 4))]
    return b.emit("STRIDED_SLICE", operands, QParams.of(x), endMask=0b1111 ^ (1 << axis))
