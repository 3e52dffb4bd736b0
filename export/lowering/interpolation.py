"""Resizing an axis whose size varies. No table can say where each new cell lies, so the file computes it."""

import functools

from export.ir.sizes import maximum, minimum
from export.lowering.arithmetic import add, clamped_cells, div, mul, positions, sub, unary
from export.lowering.functions import cubic_pieces, polynomial
from export.lowering.movement import take, with_size
from export.lowering.value import Builder, UnsupportedError, Value

# Each rounding is a FLOOR or a CEIL, after a shift.
_ROUNDINGS = {
    "floor": ("FLOOR", 0.0),
    "ceil": ("CEIL", 0.0),
    "round_prefer_floor": ("CEIL", -0.5),
    "round_prefer_ceil": ("FLOOR", 0.5),
}


def source_places(g: Builder, mode: str, old: int, new: int, scale: float | None) -> Value:
    """It computes in float32 and in the order that PyTorch does, so that ties fall the same way."""
    cells = g.lift(positions(g, new)).typed("float32")

    def ratio(a: int, b: int) -> Value:
        return div(g.lift(a).typed("float32"), g.lift(b).typed("float32"))

    if mode == "align_corners":
        return mul(cells, ratio(old - 1, maximum(new - 1, 1)))
    step = ratio(old, new) if scale is None else 1 / scale
    if mode == "asymmetric":
        return mul(cells, step)
    if mode not in ("half_pixel", "pytorch_half_pixel"):
        raise UnsupportedError(f"the coordinate mode {mode} on an axis that varies")
    places = sub(mul(add(cells, 0.5), step), 0.5)
    has_several = 1 if mode == "half_pixel" else minimum(new - 1, 1)
    return places if has_several == 1 else mul(places, has_several)


def nearest(x: Value, axis: int, places: Value, rounding: str) -> Value:
    code, shift = _ROUNDINGS[rounding]
    return _cells(x, axis, unary(code, add(places, shift) if shift else places))


def blended(x: Value, axis: int, places: Value, cubic: float | None) -> Value:
    """It is linear unless `cubic` gives that kernel's coefficient."""
    start = unary("FLOOR", places)
    past = sub(places, start).reshape(with_size([1] * x.ndim, axis, places.size))
    if cubic is None:
        shares = {0: sub(1.0, past), 1: past}
    else:
        near, far = cubic_pieces(cubic)
        shares = {
            tap: polynomial(sub(float(tap), past) if tap > 0 else sub(past, float(tap)), kernel)
            for tap, kernel in zip(range(-1, 3), (far, near, near, far), strict=True)
        }
    return functools.reduce(add, [mul(_cells(x, axis, add(start, tap)), y) for tap, y in shares.items()])


def _cells(x: Value, axis: int, places: Value) -> Value:
    """Places outside the axis repeat its edge."""
    return take(x, axis, clamped_cells(places, x.shape[axis])[1])
