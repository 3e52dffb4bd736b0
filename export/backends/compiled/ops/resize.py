"""Resizing images. The places and weights of each axis are worked out as TFLite does it.

That happens here, or at run time for an axis whose size varies.
"""

from collections.abc import Callable

import numpy as np

from export.backends.compiled.builder import QUANTISED_RULES, RULES, Builder, compiles
from export.backends.compiled.fixed_point import round_away
from export.backends.compiled.fusion import same_scale
from export.backends.compiled.moves import reshaped
from export.backends.compiled.ops.indexing import gathered, stored_places, taken
from export.backends.compiled.values import Value, View, apply, formula, positions, require, stored
from export.ir.graph import Op
from export.ir.sizes import minimum, varies
from qship.arrays import Array

_ONE = 1024  # On integers, this stands for a weight of 1.


def _ratio(op: Op, axis: int) -> tuple[int, int]:
    require(len(op.data.shape) == 4, "an input that is no image")
    size, wanted = op.data.shape[axis], op.output.shape[axis]
    aligned = minimum(wanted - 1, 1) if op.option("alignCorners") else 0
    return size - aligned, wanted - aligned


def _varies(op: Op, axis: int) -> bool:
    return varies((op.data.shape[axis], op.output.shape[axis]))


def _computed(op: Op, axis: int, template: str, dtype: str) -> Value:
    """In the template, {0} is an output's place, and {size} over {wanted} is the ratio."""
    size, wanted = _ratio(op, axis)
    return formula(apply(template, dtype, positions((op.output.shape[axis],), 0)), size=size, wanted=wanted)


def _centre_text(op: Op) -> str:
    half = 0.5 if op.option("halfPixelCenters") else 0.0
    return f"((float){{0}} + {half}f) * ((float){{size}} / (float){{wanted}})"


def _centres(op: Op, axis: int) -> Array:
    size, wanted = _ratio(op, axis)
    half = np.float32(0.5 if op.option("halfPixelCenters") else 0)
    return (np.arange(op.output.shape[axis], dtype=np.float32) + half) * (
        np.float32(size) / np.float32(wanted)
    )


@compiles("RESIZE_NEAREST_NEIGHBOR")
def nearest(b: Builder, op: Op) -> Value:
    value = b.read(op.data)
    for axis in (2, 1):
        if _varies(op, axis):
            template = "{0} + 0.49999997f" if op.option("alignCorners") else "{0}"
            places = apply(template, "int32", _computed(op, axis, _centre_text(op), "float32"))
            value = gathered(b, value, axis, b.contiguous(places))
        else:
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
        one, dtype = (1, "float32") if is_float else (_ONE, dtype)
        neighbours = _computed_neighbours if _varies(op, axis) else _stored_neighbours
        low, high, share = neighbours(b, op, axis, dtype)
        source, share = b.contiguous(value), reshaped(share, [*share.shape, *[1] * (3 - axis)])
        sides = [gathered(b, source, axis, places) for places in (low, high)]
        value = apply(f"{{0}} * ({one} - {{2}}) + {{1}} * {{2}}", dtype, *sides, share)
    if is_float:
        return value
    return apply(f"({{0}} + ({{0}} > 0 ? 1 : -1) * {_ONE**2 // 2}) / {_ONE**2}", op.output.dtype, value)


def _integer_steps(op: Op, axis: int) -> tuple[int, int]:
    """Gives the first centre, and the step to the next."""
    size, wanted = _ratio(op, axis)
    step = (_ONE * size + wanted // 2) // wanted
    return step // 2 - _ONE // 2 if op.option("halfPixelCenters") else 0, step


def _stored_neighbours(b: Builder, op: Op, axis: int, dtype: str) -> tuple[View, View, View]:
    """Gives the places on either side of each output's centre, and the second one's share."""
    centres: Array
    if dtype == "float32":
        centres, one = _centres(op, axis) - np.float32(0.5 if op.option("halfPixelCenters") else 0), 1
    else:
        first, step = _integer_steps(op, axis)
        centres, one = np.arange(op.output.shape[axis]) * step + first, _ONE
    size = op.data.shape[axis]
    low, high = (rounding(centres / one).clip(0, size - 1) for rounding in (np.floor, np.ceil))
    return stored_places(low, size), stored_places(high, size), stored(centres - low * one, dtype)


def _computed_neighbours(b: Builder, op: Op, axis: int, dtype: str) -> tuple[View, View, View]:
    """A place beyond the edge is clamped when it is used."""
    if dtype == "float32":
        half = 0.5 if op.option("halfPixelCenters") else 0.0
        centres = b.contiguous(_computed(op, axis, f"{_centre_text(op)} - {half}f", "float32"))
        below, above, share = "floorf({0})", "ceilf({0})", "{0} - (float){1}"
    else:
        first, step = _integer_steps(op, axis)
        scaled = apply("{0} * {step} + {first}", "int32", positions((op.output.shape[axis],), 0))
        centres = b.contiguous(formula(scaled, step=step, first=first))
        below, above, share = f"{{0}} / {_ONE}", f"({{0}} + {_ONE - 1}) / {_ONE}", f"{{0}} - {{1}} * {_ONE}"
    clamped = apply(f"qs_index((int32_t)({below}), {{size}})", "int32", centres)
    low = b.contiguous(formula(clamped, size=op.data.shape[axis]))
    return low, b.contiguous(apply(above, "int32", centres)), b.contiguous(apply(share, dtype, centres, low))
