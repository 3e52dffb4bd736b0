"""Resizing images. The places and weights of each axis are worked out here, as TFLite does at run time."""

from collections.abc import Callable

import numpy as np

from export.backends.compiled.builder import QUANTISED_RULES, RULES, Builder, compiles
from export.backends.compiled.fixed_point import round_away
from export.backends.compiled.fusion import same_scale
from export.backends.compiled.ops.indexing import taken
from export.backends.compiled.values import Value, apply, require, stored
from export.ir.graph import Op
from qship.arrays import Array

_ONE = 1024  # On integers, this stands for a weight of 1.


def _ratio(op: Op, axis: int) -> tuple[int, int]:
    require(len(op.data.shape) == 4, "an input that is no image")
    size, wanted = op.data.shape[axis], op.output.shape[axis]
    return (size - 1, wanted - 1) if op.option("alignCorners") and wanted > 1 else (size, wanted)


def _centres(op: Op, axis: int) -> Array:
    size, wanted = _ratio(op, axis)
    half = np.float32(0.5 * bool(op.option("halfPixelCenters")))
    return (np.arange(op.output.shape[axis], dtype=np.float32) + half) * (
        np.float32(size) / np.float32(wanted)
    )


@compiles("RESIZE_NEAREST_NEIGHBOR")
def nearest(b: Builder, op: Op) -> Value:
    value = b.read(op.data)
    for axis in (2, 1):
        rounding: Callable[[Array], Array] = round_away if op.option("alignCorners") else np.floor
        value = taken(b, value, axis, rounding(_centres(op, axis)).clip(0, op.data.shape[axis] - 1))
    return value


@compiles("RESIZE_BILINEAR", RULES, QUANTISED_RULES)
def bilinear(b: Builder, op: Op) -> Value | None:
    """Resizes the width, then the height. On integers nothing is rounded between the two."""
    if not same_scale(op.data, op.output):
        return None
    value: Value = b.view(op.data)
    is_float = value.dtype == "float32"
    for axis, dtype in ((2, "int32"), (1, "int64" if value.dtype == "int16" else "int32")):
        centres, one = _centres_of_bilinear(op, axis, is_float), 1 if is_float else _ONE
        low, high = (f(centres / one).clip(0, op.data.shape[axis] - 1) for f in (np.floor, np.ceil))
        dtype = "float32" if is_float else dtype
        share = stored((centres - low * one).reshape(-1, *[1] * (3 - axis)), dtype)
        source = b.contiguous(value)
        sides = [taken(b, source, axis, places) for places in (low, high)]
        value = apply(f"{{0}} * ({one} - {{2}}) + {{1}} * {{2}}", dtype, *sides, share)
    if is_float:
        return value
    return apply(f"({{0}} + ({{0}} > 0 ? 1 : -1) * {_ONE**2 // 2}) / {_ONE**2}", op.output.dtype, value)


def _centres_of_bilinear(op: Op, axis: int, is_float: bool) -> Array:
    half = bool(op.option("halfPixelCenters"))
    if is_float:
        return _centres(op, axis) - np.float32(half / 2)
    size, wanted = _ratio(op, axis)
    step = (_ONE * size + wanted // 2) // wanted
    return np.arange(op.output.shape[axis]) * step + half * (step // 2 - _ONE // 2)
